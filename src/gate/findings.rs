//! Gathers what each of the gate's questions finds. Findings only accumulate: none lowers a class
//! or lifts a refusal.

use super::{Decision, Reason, Remedy, SessionFacts, Verdict};
use crate::call::Class;

/// A rule that fires on thousands of paths is told for this many. The facts list them all.
const REASONS_PER_RULE: usize = 8;

#[derive(Default)]
pub(super) struct Findings {
    class: Option<Class>,
    reasons: Vec<Reason>,
    remedies: Vec<Remedy>,
    refused: bool,
    /// The call makes no sense to the gate, so no class below R4 describes it.
    rejected: bool,
}

impl Findings {
    pub fn raise(&mut self, class: Class, rule: &str, message: impl Into<String>) {
        self.at_least(class);
        self.note(Reason { rule: rule.into(), class: Some(class), message: message.into(), target: None });
    }

    /// Raises the class because of one path or destination, which a person who approves R3 types back.
    pub fn raise_for(&mut self, target: &str, class: Class, rule: &str, message: String) {
        self.at_least(class);
        self.note(Reason { rule: rule.into(), class: Some(class), message, target: Some(target.into()) });
    }

    /// For a class that a later question explains.
    pub fn at_least(&mut self, class: Class) {
        self.class = self.class.max(Some(class));
    }

    /// Denies a call whose class still stands.
    pub fn refuse(&mut self, rule: &str, message: impl Into<String>, remedy: Remedy) {
        self.refused = true;
        self.note(Reason { rule: rule.into(), class: None, message: message.into(), target: None });
        self.suggest(remedy);
    }

    /// Denies a call that only these remedies, or else the person, can help.
    pub fn refuse_unless(&mut self, rule: &str, message: String, remedies: Vec<Remedy>) {
        self.refuse(rule, message, remedies.first().cloned().unwrap_or(Remedy::AskPerson));
        remedies.into_iter().for_each(|remedy| self.suggest(remedy));
    }

    /// Denies a call and leaves it without a class, unless R4 applies.
    pub fn reject(&mut self, rule: &str, message: impl Into<String>, remedy: Remedy) {
        self.rejected = true;
        self.refuse(rule, message, remedy);
    }

    pub fn suggest(&mut self, remedy: Remedy) {
        if !self.remedies.contains(&remedy) {
            self.remedies.push(remedy);
        }
    }

    fn note(&mut self, new: Reason) {
        let told = || self.reasons.iter().filter(|reason| reason.rule == new.rule);
        if told().count() < REASONS_PER_RULE && told().all(|reason| reason.message != new.message) {
            self.reasons.push(new);
        }
    }

    pub fn class(&self) -> Option<Class> {
        self.class.filter(|class| !self.rejected || *class == Class::R4)
    }

    pub fn is_refused(&self) -> bool {
        self.refused
    }

    /// Whether the class needs nobody, or has the person's word that it needs.
    pub fn is_settled_by(&self, session_facts: &SessionFacts, is_covered: bool) -> bool {
        self.class <= Some(if is_covered { Class::R2 } else { Class::R1 })
            || self.class <= session_facts.approved
            || session_facts.by_operator
    }

    pub fn conclude(mut self, decision: Decision) -> Verdict {
        let class = self.class();
        match decision {
            Decision::Grant(_) => self.remedies.clear(),
            Decision::Ask => self.remedies.insert(0, Remedy::AwaitApproval),
            Decision::Deny if class == Some(Class::R4) => {
                // Text without its credential is another call. Nothing else that is R4 has a way round.
                let is_text = self.reasons.iter().all(|reason| reason.class != class || reason.rule == "credential");
                self.remedies.retain(|remedy| is_text && matches!(remedy, Remedy::Sanitize { .. }));
                if self.remedies.is_empty() {
                    self.remedies.push(Remedy::AskPerson);
                }
            }
            Decision::Deny => {}
        }
        // R4 first, then refusals, then by class. The tool's own low class explains only a grant.
        self.reasons.sort_by_key(|reason| (reason.class != Some(Class::R4), reason.class.map(std::cmp::Reverse)));
        if !matches!(decision, Decision::Grant(_)) {
            self.reasons.retain(|reason| reason.class.is_none_or(|class| class > Class::R1));
        }
        Verdict { class, reasons: self.reasons, remedies: self.remedies, decision }
    }
}
