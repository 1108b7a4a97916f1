//! A command's result: its output, and what became of its changes.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::hints;
use super::network::OpenNetwork;
use crate::call::{Code, Fault, Json, Status};
use crate::executor::sandbox::{Exit, Ran};
use crate::executor::tools::done::Done;
use crate::executor::tools::landing::ChangeReport;
use crate::executor::view::Confined;

pub struct CommandReport {
    pub done: Done,
    result: Map<String, Value>,
    pub notes: Vec<String>,
}

impl CommandReport {
    pub fn new(ran: &Ran, confined: &Confined, network: Arc<OpenNetwork>) -> Self {
        let stdout = ran.stdout.text();
        let stderr = ran.stderr.text();
        let (exit_code, error) = match &ran.exit {
            Exit::Exited(0) => (Some(0), None),
            Exit::Exited(code) => {
                (Some(*code), Some(Fault::new(Code::CommandFailed, format!("the command exited with status {code}"))))
            }
            Exit::Stopped(fault) => (None, fault.clone()),
            Exit::Killed(fault) => {
                let changes = match confined.standing {
                    Some(_) => {
                        "It shared its view with a job, so what it had written is not dropped, and `undo` takes it back"
                    }
                    None => "No source file was changed",
                };
                (None, Some(Fault::new(fault.code, format!("{fault}. {changes}"))))
            }
        };
        let output = [stdout.as_str(), &stderr].join("\n");
        let mut result = Map::from_iter([
            ("exit_code".into(), json!(exit_code)),
            ("stdout".into(), stdout.into()),
            ("stderr".into(), stderr.into()),
        ]);
        let mut notes = network.conclude(ran, &output, error.is_some(), &mut result);
        if error.is_some() {
            notes.extend(hints::for_failure(&output, ran.level, confined));
            notes.extend(hints::for_stand_ins(&output, &ran.stand_ins_read, confined));
        }
        if !ran.left_behind.is_empty() {
            let names = ran.left_behind.join(", ");
            notes.push(format!("The command left processes running ({names}), and they were ended with it. To keep a program running, start it with `background`, and without `&`."));
        }
        for (name, dropped) in [("stdout_dropped", ran.stdout.dropped), ("stderr_dropped", ran.stderr.dropped)] {
            if dropped > 0 {
                result.insert(name.into(), dropped.into());
            }
        }
        let status = if error.is_some() { Status::Failed } else { Status::Succeeded };
        Self { done: Done::new(status, error, &()).in_sandbox(ran.level), result, notes }
    }

    pub fn add_changes(&mut self, changes: ChangeReport) {
        self.notes.extend(changes.add_to(&mut self.done.outcome, &mut self.result));
    }

    pub fn finish(self) -> Done {
        let Self { mut done, mut result, notes } = self;
        if !notes.is_empty() {
            result.insert("notes".into(), notes.into());
        }
        result.extend(done.outcome.tested.iter().map(|tree| ("tests_passed".into(), tree.as_str().into())));
        result.extend(done.outcome.error.iter().map(|fault| ("error".into(), json!(fault))));
        if done.outcome.error.is_some() {
            done.outcome.status = Status::Failed;
        }
        Done { result: Json::of(&result), ..done }
    }
}
