//! Spending a grant: once, by its nonce, and on disk before anything happens.

use std::cell::Cell;

use super::{Ledger, Proposal, Row, Stage, Table};
use crate::call::{Binding, Code, Digest, Fault, Grantable, ProposalId, Result};
use crate::gate::Permit;
use crate::grant::{self, Grant, Verified};

/// A prepared call whose grant is spent. It is the only thing that the executor accepts.
pub struct Spent<'a, Prepared> {
    spend: Spend<'a>,
    prepared: Prepared,
}

/// The spend of a call that is being performed. It may not be on disk yet.
pub struct Spend<'a> {
    ledger: &'a Ledger,
    class: Grantable,
    is_durable: Cell<bool>,
}

/// Proof that a call's spend is on disk. Whatever writes, starts a program or connects for a call takes one.
pub struct EffectToken(());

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
    pub fn spend<Prepared: AsRef<Binding>>(
        &self,
        verified: Verified<Prepared>,
        permit: Permit,
        proposal: &mut Proposal,
    ) -> Result<Spent<'_, Prepared>> {
        if permit.binding() != verified.prepared().as_ref() || proposal.nonce != Some(verified.nonce()) {
            return Err(grant::mismatch());
        }
        let spent = || Fault::refused(Code::GrantSpent, "the grant has been spent.");
        if self.unspent.lock().remove(&verified.nonce()).ok_or_else(spent)?.has_passed() {
            return Err(grant::expired());
        }
        proposal.stage = Stage::Running;
        self.write().batch.proposals.insert(proposal.id, Row::of(proposal));
        let spend = Spend { ledger: self, class: permit.class(), is_durable: Cell::new(false) };
        Ok(Spent { spend, prepared: verified.into_prepared() })
    }
}

impl<'a, Prepared> Spent<'a, Prepared> {
    /// Hands over the call, with the spend that yields its token.
    pub fn release(self) -> (Prepared, Spend<'a>) {
        (self.prepared, self.spend)
    }
}

impl Spend<'_> {
    /// A read of local files needs no token. Its result leaves only after its outcome is committed, so
    /// one sync serves both.
    pub fn only_reads(&self) -> bool {
        self.class == Grantable::R0
    }

    /// The same as [`Self::token`], with a sealed journal entry in the same commit.
    pub fn token_with_entry(&self, id: ProposalId, sealed: String) -> Result<EffectToken> {
        self.ledger.write().put(Table::JournalEntry, id, &(id, sealed));
        self.is_durable.set(false);
        self.token()
    }

    /// Waits until the spend is on disk, with a checkpoint before an R2 or R3 effect.
    pub fn token(&self) -> Result<EffectToken> {
        if !self.is_durable.get() {
            match self.class {
                Grantable::R0 | Grantable::R1 => self.ledger.commit()?,
                Grantable::R2 | Grantable::R3 => drop(self.ledger.checkpoint()?),
            }
            self.is_durable.set(true);
        }
        Ok(EffectToken(()))
    }
}
