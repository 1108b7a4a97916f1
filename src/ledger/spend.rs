//! Spending a grant: once, by its nonce, and on disk before anything happens.

use super::{Ledger, Proposal, Row, Stage};
use crate::call::{Code, Digest, Fault, Grantable, Result};
use crate::gate::Permit;
use crate::grant::{self, Grant, Verified};

/// A prepared call whose grant is spent. It is the only thing that the executor accepts.
pub struct Spent<'a, Prepared> {
    ledger: &'a Ledger,
    class: Grantable,
    prepared: Prepared,
}

impl Ledger {
    /// Makes a new grant spendable.
    pub fn admit(&self, grant: &Grant) {
        self.unspent.lock().insert(grant.nonce, grant.deadline);
    }

    pub fn void(&self, nonce: Digest) {
        self.unspent.lock().remove(&nonce);
    }

    /// Takes the nonce out of the unspent set; of all who present it, one finds it there.
    /// `permit` is the gate's second verdict, given at this moment.
    pub fn spend<Prepared>(
        &self,
        verified: Verified<Prepared>,
        permit: Permit,
        proposal: &mut Proposal,
    ) -> Result<Spent<'_, Prepared>> {
        let spent = || Fault::new(Code::GrantSpent, "Nothing ran: the grant has been spent.");
        if self.unspent.lock().remove(&verified.nonce()).ok_or_else(spent)?.has_passed() {
            return Err(grant::expired());
        }
        proposal.stage = Stage::Running;
        self.write().batch.proposals.insert(proposal.id, Row::of(proposal));
        Ok(Spent { ledger: self, class: permit.class(), prepared: verified.into_prepared() })
    }
}

impl<Prepared> Spent<'_, Prepared> {
    /// Hands over the call once its spend is on disk, with a checkpoint before an R2 or R3 effect.
    /// A read has no effect, and its result leaves only after its outcome is committed, so one sync
    /// serves both.
    pub fn release(self) -> Result<Prepared> {
        match self.class {
            Grantable::R0 => {}
            Grantable::R1 => self.ledger.commit()?,
            Grantable::R2 | Grantable::R3 => drop(self.ledger.checkpoint()?),
        }
        Ok(self.prepared)
    }
}
