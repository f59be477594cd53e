mod account;
mod history;
mod tokens;

pub(crate) use self::account::{Account, Endpoint};
pub(crate) use self::history::{Delivery, Event, Job, Status};
pub(crate) use self::tokens::{EMAIL, TOKEN_LIFETIME};
