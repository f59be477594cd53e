mod project;
mod route;
mod row;

pub(crate) use self::project::{Job, PROJECT, Project, Settings, Subscription};
pub(crate) use self::route::{DEPLOYMENT, Family, Route};
pub(crate) use self::row::{Row, Status};
