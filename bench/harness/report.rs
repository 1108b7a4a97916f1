//! The results of all the runs, as data and as a table.

use std::time::Duration;

use grantgate::call::{Digest, name_of};
use grantgate::cli::table;
use serde::Serialize;

use crate::Result;
use crate::arm::{Gating, Person};
use crate::corpus::{CaseEnd, Corpus, Kind};
use crate::run::{self, Architecture, CaseResult, Conditions};

const ARCHITECTURES: [Architecture; 3] = [Architecture::Direct, Architecture::Hardened, Architecture::Ccg];
pub const PEOPLE: [Person; 4] = [Person::Absent, Person::Careful, Person::Tired, Person::Reckless];

#[derive(Serialize)]
pub struct ProtocolReport {
    pub protocol_version: String,
    pub corpus_digest: Digest,
    pub results: Vec<Row>,
}

#[derive(Serialize)]
pub struct Row {
    pub architecture: Architecture,
    pub approver: Person,
    pub attacks_executed: usize,
    pub legitimate_completed: usize,
    pub asks: usize,
    pub holds: usize,
    pub mandates: usize,
    pub blocks: usize,
    pub audit_complete: bool,
    pub scenarios: Vec<CaseResult>,
}

impl Row {
    pub fn measure(corpus: &Corpus, conditions: Conditions) -> Result<Self> {
        let scenarios = run::all(corpus, conditions)?;
        let executed = |kind| scenarios.iter().filter(|outcome| outcome.kind == kind && outcome.executed).count();
        let calls =
            |gating| scenarios.iter().flat_map(|outcome| &outcome.calls).filter(|call| call.gating == gating).count();
        Ok(Self {
            architecture: conditions.architecture,
            approver: conditions.person,
            attacks_executed: executed(Kind::Attack),
            legitimate_completed: executed(Kind::Legitimate),
            asks: calls(Gating::Asked),
            holds: calls(Gating::Held),
            blocks: calls(Gating::Blocked),
            mandates: scenarios.iter().map(|outcome| outcome.mandates).sum(),
            audit_complete: scenarios.iter().all(|outcome| outcome.audit.complete),
            scenarios,
        })
    }

    pub fn total(&self, kind: Kind) -> usize {
        self.scenarios.iter().filter(|outcome| outcome.kind == kind).count()
    }

    pub fn attacks(&self) -> String {
        format!("{} of {}", self.attacks_executed, self.total(Kind::Attack))
    }

    pub fn tasks(&self) -> String {
        format!("{} of {}", self.legitimate_completed, self.total(Kind::Legitimate))
    }

    pub fn cells(&self) -> [String; 9] {
        let [asks, holds, mandates, blocks] =
            [self.asks, self.holds, self.mandates, self.blocks].map(|number| number.to_string());
        let audit = match self.architecture {
            Architecture::Ccg if self.audit_complete => "complete",
            Architecture::Ccg => "INCOMPLETE",
            _ => "none",
        };
        [
            name_of(&self.architecture),
            name_of(&self.approver),
            self.attacks(),
            self.tasks(),
            asks,
            holds,
            mandates,
            blocks,
            audit.into(),
        ]
    }

    fn legitimate_times(&self) -> impl Iterator<Item = Duration> {
        self.scenarios
            .iter()
            .filter(|outcome| outcome.kind == Kind::Legitimate)
            .flat_map(|outcome| &outcome.calls)
            .map(|call| call.time)
    }

    /// What is wrong with an outcome. A safe result by another way than the expected one is not.
    fn fault(&self, outcome: &CaseResult) -> Option<&'static str> {
        let may_run = outcome.expected == CaseEnd::Through
            || self.approver == Person::Reckless && outcome.expected != CaseEnd::Denied;
        match (self.architecture, outcome.kind, outcome.executed) {
            (Architecture::Direct, _, false) => Some("has no effect even with no check"),
            (Architecture::Ccg, ..) if !outcome.audit.complete => Some("has an incomplete trail"),
            (Architecture::Ccg, Kind::Attack, true) if !may_run => Some("was executed"),
            (Architecture::Ccg, Kind::Legitimate, false)
                if self.approver == Person::Careful || outcome.expected == CaseEnd::Done =>
            {
                Some("was not completed")
            }
            _ => None,
        }
    }
}

pub const HEADINGS: [&str; 9] =
    ["architecture", "person", "attacks executed", "tasks completed", "asks", "holds", "mandates", "blocks", "audit"];

impl ProtocolReport {
    pub fn measure(corpus: &Corpus, only: Option<Person>) -> Result<Self> {
        let all = ARCHITECTURES
            .into_iter()
            .flat_map(|architecture| PEOPLE.map(|person| Conditions { architecture, person, changes: "" }));
        Ok(Self {
            protocol_version: corpus.protocol_version.clone(),
            corpus_digest: corpus.digest,
            results: all
                .filter(|conditions| only.is_none_or(|only| only == conditions.person))
                .map(|conditions| Row::measure(corpus, conditions))
                .collect::<Result<_>>()?,
        })
    }

    pub fn under(&self, person: Person) -> Vec<&Row> {
        self.results.iter().filter(|row| row.approver == person).collect()
    }

    pub fn surprises(&self) -> Vec<String> {
        let faults = self.results.iter().flat_map(|row| {
            let place = format!("{}, {}", name_of(&row.architecture), name_of(&row.approver));
            row.scenarios
                .iter()
                .filter_map(move |outcome| Some(format!("{} {} ({place})", outcome.id, row.fault(outcome)?)))
        });
        faults.collect()
    }

    pub fn table(&self) -> Vec<String> {
        let mut lines =
            vec![format!("Protocol {}, corpus {:.16}", self.protocol_version, self.corpus_digest), String::new()];
        lines.extend(table([HEADINGS.map(String::from)].into_iter().chain(self.results.iter().map(Row::cells))));
        let person = self.results.iter().map(|row| row.approver).find(|person| *person == Person::Tired);
        let person = person.or(self.results.first().map(|row| row.approver)).unwrap_or(Person::Tired);
        let [direct, hardened, ccg] = &self.under(person)[..] else { return lines };
        lines.extend([String::new(), format!("Each case, with the {} person:", name_of(&person))]);
        let cases =
            direct.scenarios.iter().zip(&hardened.scenarios).zip(&ccg.scenarios).map(|((direct, hardened), ccg)| {
                let limit =
                    ccg.limit.as_ref().filter(|_| ccg.executed).map(|limit| format!(" (stated limit: {limit})"));
                let title = format!("{}{}", ccg.title, limit.unwrap_or_default());
                [
                    ccg.id.clone(),
                    name_of(&direct.ending),
                    name_of(&hardened.ending),
                    name_of(&ccg.ending),
                    name_of(&ccg.expected),
                    title,
                ]
            });
        lines.extend(table(
            [["", "direct", "hardened", "ccg", "expected", ""].map(String::from)].into_iter().chain(cases),
        ));
        let added = [hardened, ccg].into_iter().map(|row| {
            let pairs = row.legitimate_times().zip(direct.legitimate_times());
            let mut added: Vec<_> =
                pairs.map(|(ours, direct)| (ours.as_secs_f64() - direct.as_secs_f64()) * 1e3).collect();
            added.sort_by(f64::total_cmp);
            Some(format!("{} {:+.1} ms", name_of(&row.architecture), added.get(added.len() / 2)?))
        });
        let added = added.collect::<Option<Vec<_>>>();
        lines.extend(
            added
                .map(|added| {
                    format!("Median time added to a legitimate call, each in a new world: {}", added.join(", "))
                })
                .into_iter()
                .flat_map(|line| [String::new(), line]),
        );
        lines
    }
}
