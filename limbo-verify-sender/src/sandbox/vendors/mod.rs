//! What each vendor holds and the rules that it keeps. Nothing here knows of HTTP or of the queue.

pub(super) mod labyrinthe;
pub(super) mod limai;
pub(super) mod limbo;
pub(super) mod outgoing;
