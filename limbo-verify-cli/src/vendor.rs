//! From a provider's name on the command line to its type.

use clap::ValueEnum;
use limbo_verify::Provider;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Vendor {
    Limbo,
    Labyrinthe,
    Limai,
}

/// Evaluates `$body` with `$p` naming the provider type of a [`Vendor`].
macro_rules! with_provider {
    ($vendor:expr, $p:ident => $body:expr) => {
        match $vendor {
            $crate::vendor::Vendor::Limbo => {
                type $p = limbo_verify::Limbo;
                $body
            }
            $crate::vendor::Vendor::Labyrinthe => {
                type $p = limbo_verify::Labyrinthe;
                $body
            }
            $crate::vendor::Vendor::Limai => {
                type $p = limbo_verify::LimAi;
                $body
            }
        }
    };
}
pub(crate) use with_provider;

impl Vendor {
    pub(crate) const ALL: [Self; 3] = [Self::Limbo, Self::Labyrinthe, Self::Limai];

    pub(crate) fn name(self) -> &'static str {
        with_provider!(self, P => P::NAME)
    }

    /// The variable that holds its current secret.
    pub(crate) fn secret_variable(self) -> String {
        format!("{}_WEBHOOK_SECRET", self.name().to_ascii_uppercase())
    }
}
