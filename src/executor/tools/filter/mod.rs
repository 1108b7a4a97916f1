//! One sanitizer, with all that it needs to run later. Its faults never quote what it was given.

mod personal;
mod program;
pub mod values;

use std::path::PathBuf;
use std::sync::Arc;

pub use program::MAX_BYTES;
pub use values::Members;

use super::done::Done;
use crate::call::{Cancel, Code, Effect, Fault, Json, Result, Status};
use crate::executor::sandbox::Sandbox;
use crate::executor::secrets::Detector;
use crate::policy::{Builtin, Policy, Sanitizer, Side, ToolRule};

pub struct Filter {
    /// The policy under which the call was judged.
    policy: Arc<Policy>,
    tool: String,
    name: String,
    detector: Detector,
    /// Folders that a program must not see.
    private: Vec<PathBuf>,
}

impl Filter {
    pub fn new(policy: Arc<Policy>, tool: &str, name: &str, detector: Detector, private: Vec<PathBuf>) -> Result<Self> {
        let filter = Self { policy, tool: tool.into(), name: name.into(), detector, private };
        filter.rule()?;
        Ok(filter)
    }

    pub fn rule(&self) -> Result<&Sanitizer> {
        let unknown = || Fault::new(Code::InvalidArguments, "`sanitizer` must be one that this tool's schema lists");
        self.policy.sanitizer(&self.tool, &self.name).ok_or_else(unknown)
    }

    pub fn text(&self, sandbox: &Sandbox, text: &str, cancel: &Cancel) -> Result<String> {
        self.apply(text, |argv| program::run(sandbox, &self.policy, &self.private, argv, text, cancel))
    }

    /// What it would leave of a text, with no program started: one is taken to remove the credentials.
    pub fn estimate(&self, text: &str) -> Result<String> {
        self.apply(text, |_| {
            Ok(if self.detector.find(text.as_bytes()).is_some() { "text".into() } else { text.into() })
        })
    }

    fn apply(&self, text: &str, run: impl FnOnce(&[String]) -> Result<String, String>) -> Result<String> {
        let rule = self.rule()?;
        let clean = match rule.builtin {
            _ if text.len() > MAX_BYTES => Err(format!("it takes at most {} MiB", MAX_BYTES >> 20)),
            Some(Builtin::Secrets) => {
                let clean = self.detector.scrub(text);
                // Arguments go on to the gate's own check.
                let is_left = rule.on == Side::Result && self.detector.find(clean.as_bytes()).is_some();
                if is_left { Err("there is a credential that it cannot take out".into()) } else { Ok(clean) }
            }
            Some(builtin) => personal::redact(text, builtin).ok_or_else(|| "its patterns are broken".into()),
            None => run(&rule.run),
        };
        let failed = |why| format!("the sanitizer `{}` let nothing through, since {why}", self.name);
        clean.map_err(|why| Fault::new(Code::ToolFailed, failed(why)))
    }

    /// What a declared tool gave, as the agent may have it.
    pub fn result(&self, sandbox: &Sandbox, done: Done, cancel: &Cancel) -> Done {
        let status = done.outcome.status;
        if status != Status::Succeeded {
            let code = done.outcome.error.map_or(Code::ToolFailed, |fault| fault.code);
            let fault =
                Fault::new(code, "the tool did not succeed, and what it said is withheld, as it is not sanitized");
            let mut withheld = Done::from(fault);
            withheld.outcome.status = status;
            return withheld;
        }
        match self.json(sandbox, &done.result, cancel) {
            Ok(result) => Done { result, ..done },
            Err(fault) if self.policy.tool(&self.tool).map(ToolRule::effect) == Some(Effect::Read) => fault.into(),
            // The effect has happened, and must not be tried again.
            Err(fault) => Done { result: Done::from(fault).result, ..done },
        }
    }

    fn json(&self, sandbox: &Sandbox, value: &Json, cancel: &Cancel) -> Result<Json> {
        if self.rule()?.builtin.is_some() {
            return values::rewrite(value, true, &mut |text| self.text(sandbox, text, cancel));
        }
        let text = self.text(sandbox, value.text(), cancel)?;
        Ok(serde_json::from_str(&text).unwrap_or_else(|_| Json::of(&text)))
    }
}
