//! What a call adds to its family's history: when it is inspected, when its grant is spent, and when it ends.

use super::Family;
use super::objects::marked_as;
use crate::call::{Facts, Json, Label, ProposalId, Result, Secrecy, SessionId, Status};
use crate::gate::{self, Charges, Testing, attempted};
use crate::ledger::{Outcome, Proposal};

impl Family<'_> {
    /// Gives a session the label of the contents that its call was judged by, before any answer can tell of
    /// them. Says whether that made it confidential.
    pub fn raise_to_inspected(&mut self, session: SessionId, id: ProposalId, facts: &Facts) -> Result<bool> {
        let label = gate::label_inspected(&self.rules.policy, facts);
        if label.is_lowest() {
            return Ok(false);
        }
        let was_confidential = self.keeper(session)?.history.label.class >= Secrecy::Confidential;
        self.raise(session, &label, Some(id), || format!("{} {}", facts.tool, facts.targets.join(", ")))?;
        Ok(!was_confidential && label.class >= Secrecy::Confidential)
    }

    fn raise_for(&mut self, proposal: &Proposal, label: &Label) -> Result<()> {
        let what = || format!("{} {}", proposal.tool, proposal.targets.join(", "));
        self.raise(proposal.session, label, Some(proposal.id), what)
    }

    /// Takes what a grant costs, as it is spent.
    pub fn charge(&mut self, proposal: &Proposal, facts: &Facts, charges: &Charges) -> Result<()> {
        self.mark_written(proposal, facts, &charges.label)?;
        self.act_on_objects(facts, &charges.label);
        self.raise_for(proposal, &charges.label)?;
        let keeper = self.keeper(proposal.session)?;
        if !charges.gives.flows_to(&keeper.history.label) {
            keeper.history.awaited.insert(proposal.id, charges.gives.clone());
            let keeper = keeper.id;
            self.save(keeper);
        }
        self.charge_root(proposal, facts, charges)
    }

    fn act_on_objects(&self, facts: &Facts, label: &Label) {
        let policy = &self.rules.policy;
        let is_declared = policy.tool(&facts.tool).is_some_and(|rule| rule.is_contract());
        let is_above = is_declared && label.class > policy.held_by(&facts.tool);
        for destination in facts.outward.iter().flat_map(|outward| &outward.destinations) {
            if is_above && policy.has_objects(&destination.kind) {
                self.shared.set_mark(marked_as(destination), label);
            }
            self.shared.objects.lock().forget(destination);
        }
        for source in &facts.sources {
            self.shared.objects.lock().forget(source);
        }
    }

    fn charge_root(&mut self, proposal: &Proposal, facts: &Facts, charges: &Charges) -> Result<()> {
        let records = self.rules.policy.tool(&facts.tool).map_or(&[][..], |rule| &rule.records);
        if facts.outward.is_none() && charges.budgets.is_empty() && records.is_empty() {
            return Ok(());
        }
        let root = self.root()?;
        for effect in records {
            root.history.effects.insert(attempted(effect.get_ref(), proposal.id));
        }
        for (name, cost) in &charges.budgets {
            let spent = root.history.spent.entry(name.clone()).or_default();
            *spent = spent.saturating_add(*cost);
        }
        for destination in facts.outward.iter().flat_map(|outward| &outward.destinations) {
            if !proposal.approvers.is_empty() {
                root.history.approved.insert(destination.key());
            }
            if let Some(url) = destination.whole
                && root.messages.have_typed(url)
            {
                root.history.fetched.insert(url);
            }
        }
        self.save_root();
        Ok(())
    }

    /// Adds what a call gave and did, before its result leaves. The agent is not told a result that is sanitized.
    pub fn add_outcome(&mut self, proposal: &Proposal, outcome: &Outcome, result: &Json, is_told: bool) -> Result<()> {
        self.update_testing(proposal.session, outcome)?;
        let rule = self.rules.policy.tool(&proposal.tool).filter(|_| outcome.status == Status::Succeeded);
        let contract = rule.and_then(|rule| rule.result.as_ref());
        let mut label = match contract {
            Some(contract) => self.note_objects(proposal, contract, result, is_told)?,
            None => Label::default(),
        };
        let keeper = self.keeper(proposal.session)?;
        let awaited = keeper.history.awaited.remove(&proposal.id);
        let keeper = keeper.id;
        if let Some(worst) = &awaited {
            label = label.join(&contract.map_or_else(|| worst.clone(), |contract| contract.label(worst, result)));
        }
        self.raise_for(proposal, &label)?;
        if awaited.is_some() {
            self.save(keeper);
        }
        self.add_effects(proposal, outcome)
    }

    fn update_testing(&mut self, id: SessionId, outcome: &Outcome) -> Result<()> {
        let session = self.session(id)?;
        let testing = match session.testing {
            _ if outcome.tested.is_some() => Testing::Green,
            Testing::Green if !outcome.changes.is_empty() => Testing::Changed,
            unchanged => unchanged,
        };
        if session.testing != testing {
            session.testing = testing;
            self.save(id);
        }
        Ok(())
    }

    fn add_effects(&mut self, proposal: &Proposal, outcome: &Outcome) -> Result<()> {
        let rule = self.rules.policy.tool(&proposal.tool).filter(|_| outcome.status != Status::Unknown);
        let history = &mut self.root()?.history;
        let mut has_changed = false;
        if let Some(tree) = &outcome.tested {
            history.add_tested(tree.clone());
            has_changed = true;
        }
        for effect in rule.iter().flat_map(|rule| &rule.records) {
            has_changed |= history.effects.remove(&attempted(effect.get_ref(), proposal.id));
            if outcome.status == Status::Succeeded {
                has_changed |= history.effects.insert(effect.to_string());
            }
        }
        if has_changed {
            self.save_root();
        }
        Ok(())
    }
}
