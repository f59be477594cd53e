//! The leases and done ids behind one lock.

use hashbrown::HashTable;

use super::done::Done;
use super::{Digest, Moment};
use crate::receiver::{Claim, Token};

#[derive(Default)]
pub(super) struct Shard {
    leases: HashTable<Lease>,
    pub(super) done: Done,
}

struct Lease {
    digest: Digest,
    token: Token,
    end: Moment,
}

impl Shard {
    #[inline]
    pub(super) fn claim(
        &mut self,
        digest: Digest,
        token: Token,
        now: Moment,
        end: Moment,
    ) -> Claim {
        if self.done.end_of(digest, now).is_some() {
            return Claim::Done;
        }
        let new = Lease { digest, token, end };
        match self.lease(digest) {
            Some(lease) if lease.end > now => return Claim::InFlight,
            Some(lease) => *lease = new,
            None => {
                // Abandoned leases go before the table grows for them.
                if self.leases.len() == self.leases.capacity() {
                    self.leases.retain(|lease| lease.end > now);
                    self.leases.reserve(self.leases.len(), hash);
                }
                self.leases.insert_unique(digest[0], new, hash);
            }
        }
        Claim::Acquired
    }

    pub(super) fn renew(&mut self, digest: Digest, token: Token, end: Moment) -> bool {
        let ours = self.lease(digest).filter(|lease| lease.token == token);
        ours.map(|lease| lease.end = end).is_some()
    }

    /// Ends the lease if `token` holds it, or whoever does if there is no token.
    #[inline]
    pub(super) fn end_lease(&mut self, digest: Digest, token: Option<Token>) {
        let matches =
            |lease: &Lease| lease.digest == digest && token.is_none_or(|t| t == lease.token);
        if let Ok(lease) = self.leases.find_entry(digest[0], matches) {
            lease.remove();
        }
    }

    #[inline]
    fn lease(&mut self, digest: Digest) -> Option<&mut Lease> {
        self.leases
            .find_mut(digest[0], |lease| lease.digest == digest)
    }
}

fn hash(lease: &Lease) -> u64 {
    lease.digest[0]
}
