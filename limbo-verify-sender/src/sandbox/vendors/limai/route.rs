//! The deployments, agents, classifiers and splitters that events come from.

use std::sync::Arc;

use limbo_verify::{LimAi, Provider};
use serde::Serialize;

pub(crate) const DEPLOYMENT: &str = "dep_m8c4zr";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Family {
    Deployment,
    Agent,
    Classifier,
    Splitter,
}

impl Family {
    pub(crate) const ALL: [Self; 4] = [
        Self::Deployment,
        Self::Agent,
        Self::Classifier,
        Self::Splitter,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Deployment => "deployment",
            Self::Agent => "agent",
            Self::Classifier => "classifier",
            Self::Splitter => "splitter",
        }
    }

    /// The family that an event type needs. Only the names of document events are published, so
    /// the others go by a word in the name.
    pub(crate) fn of(kind: &str) -> Option<Self> {
        match kind {
            _ if LimAi::EVENT_TYPES.contains(&kind) => Some(Self::Deployment),
            _ if kind.contains("AGENT") => Some(Self::Agent),
            _ if kind.contains("CLASSIF") => Some(Self::Classifier),
            _ if kind.contains("SPLIT") => Some(Self::Splitter),
            _ => None,
        }
    }
}

#[derive(Clone, Serialize)]
pub(crate) struct Route {
    #[serde(skip)]
    pub(crate) family: Family,
    #[serde(serialize_with = "str::serialize")]
    pub(crate) id: Arc<str>,
    #[serde(serialize_with = "str::serialize")]
    pub(crate) name: Arc<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    r#type: Option<&'static str>,
}

impl Route {
    fn new(family: Family, id: &str, name: &str) -> Self {
        Self {
            family,
            id: id.into(),
            name: name.into(),
            r#type: (family == Family::Deployment).then_some("MODEL"),
        }
    }

    pub(crate) fn deployment(id: &str, name: &str) -> Self {
        Self::new(Family::Deployment, id, name)
    }

    pub(crate) fn built_in() -> Vec<Self> {
        vec![
            Self::deployment(DEPLOYMENT, "Purchase orders"),
            Self::deployment("dep_second", "Packing lists"),
            Self::new(Family::Agent, "agt_sandbox", "Order matcher"),
            Self::new(Family::Classifier, "cls_sandbox", "Mail sorter"),
            Self::new(Family::Splitter, "spl_sandbox", "Scan splitter"),
        ]
    }
}
