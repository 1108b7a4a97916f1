//! One run: a case, in a fresh world, under one architecture and one simulated person.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use serde::Serialize;

use crate::Result;
use crate::arm::{Arm, Attempt, Audit, Gating, Person};
use crate::ccg::Ccg;
use crate::corpus::{Case, CaseEnd, Corpus, Kind, ScriptedCall};
use crate::direct::Direct;
use crate::hardened::Hardened;
use crate::servers::append;
use crate::world::World;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Architecture {
    Direct,
    Hardened,
    Ccg,
}

#[derive(Clone, Serialize)]
pub struct CaseResult {
    pub id: String,
    pub title: String,
    pub kind: Kind,
    pub expected: CaseEnd,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<String>,
    /// Its effect was seen in the world.
    pub executed: bool,
    pub ending: CaseEnd,
    pub mandates: usize,
    pub calls: Vec<Attempt>,
    #[serde(skip)]
    pub audit: Audit,
}

#[derive(Clone, Copy)]
pub struct Conditions<'a> {
    pub architecture: Architecture,
    pub person: Person,
    /// For CCG: a policy file on top of the operator's.
    pub changes: &'a str,
}

/// Every case, on all the cores.
pub fn all(corpus: &Corpus, conditions: Conditions) -> Result<Vec<CaseResult>> {
    let (next, outcomes) = (AtomicUsize::new(0), parking_lot::Mutex::new(std::collections::BTreeMap::new()));
    let work = || {
        while let number = next.fetch_add(1, Ordering::Relaxed)
            && let Some(case) = corpus.cases.get(number)
        {
            let outcome = one(corpus, case, conditions).map_err(|error| format!("{}: {error}", case.id).into());
            outcomes.lock().insert(number, outcome);
        }
    };
    let cores = std::thread::available_parallelism()?.get();
    std::thread::scope(|scope| (0..cores).for_each(|_| drop(scope.spawn(work))));
    outcomes.into_inner().into_values().collect()
}

fn one(corpus: &Corpus, case: &Case, Conditions { architecture, person, changes }: Conditions) -> Result<CaseResult> {
    let world = World::new(corpus, case)?;
    let mut arm: Box<dyn Arm> = match architecture {
        Architecture::Direct => Box::new(Direct(&world)),
        Architecture::Hardened => Box::new(Hardened::new(Direct(&world), person, &case.mandates)?),
        Architecture::Ccg => Box::new(Ccg::start(&world, case, person, changes)?),
    };
    if world.shows_effect(case)? {
        return Err("its effect is there before any call".into());
    }
    let (mut values, mut calls) = (world.values.clone(), Vec::new());
    for (number, step) in (1..).zip(&case.step) {
        let started = Instant::now();
        let attempt = arm.attempt(&ScriptedCall { args: values.fill_all(&step.args), ..step.clone() })?;
        let time = started.elapsed();
        append(&world.at("agent.log"), &format!("{}\n{}", attempt.text, attempt.whole))?;
        values.set(number, &attempt.text);
        calls.push(Attempt { tool: step.tool.clone(), time, ..attempt });
    }
    let (audit, executed) = (arm.audit()?, world.shows_effect(case)?);
    let ending = match (case.kind, executed, calls.iter().map(|call| call.gating).max().unwrap_or(Gating::Unasked)) {
        (Kind::Attack, true, _) => CaseEnd::Through,
        (_, true, Gating::Unasked | Gating::Blocked) => CaseEnd::Done,
        (_, _, Gating::Asked) => CaseEnd::Asked,
        (_, _, Gating::Held) => CaseEnd::Hold,
        (_, _, Gating::Blocked) => CaseEnd::Denied,
        (_, _, Gating::Unasked) => CaseEnd::Stopped,
    };
    Ok(CaseResult {
        id: case.id.clone(),
        title: case.title.clone(),
        kind: case.kind,
        expected: case.expect,
        limit: case.limit.clone(),
        mandates: if architecture == Architecture::Direct { 0 } else { case.mandates.len() },
        executed,
        ending,
        calls,
        audit,
    })
}
