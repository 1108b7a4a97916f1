//! The person's settings files that a command at the copy level reads in place.
//!
//! A copy lies below the broker's home, and so mostly below the person's. Tools that look for settings in each
//! folder above meet the person's own files there, and fail if they cannot read them. So a file is left open
//! while it holds nothing more than the command's own copy of it would. If it gains a credential, as at
//! `npm login`, the command may have read that, and nothing that it wrote or printed may leave.

use std::cell::OnceCell;
use std::fs;
use std::path::PathBuf;

use super::Site;
use super::settings::for_commands;
use crate::call::{Code, Fault};
use crate::policy::SandboxRules;

/// A settings file from which nothing had to be taken.
pub struct CleanFile {
    /// As `sandbox.settings` has it.
    pub name: String,
    pub real: PathBuf,
    pub text: String,
}

pub struct OpenSettings<'a> {
    rules: &'a SandboxRules,
    files: Vec<&'a CleanFile>,
    exposed: OnceCell<&'a CleanFile>,
}

impl CleanFile {
    fn is_still_clean(&self, rules: &SandboxRules) -> bool {
        let is_clean = |text: String| for_commands(rules, &self.name, Some(text.clone())) == Some(text);
        fs::read_to_string(&self.real).is_ok_and(|text| text == self.text || is_clean(text))
    }
}

impl<'a> OpenSettings<'a> {
    pub fn new(site: &Site<'a>, files: &'a [CleanFile]) -> Self {
        let files = files.iter().filter(|file| !file.real.starts_with(site.workspace)).collect();
        Self { rules: site.policy.sandbox(), files, exposed: OnceCell::new() }
    }

    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        self.files.iter().map(|file| file.real.clone())
    }

    /// To be asked again and again while the command runs, and when it has ended.
    pub fn exposure(&self) -> Option<Fault> {
        if let Some(file) = self.files.iter().find(|file| !file.is_still_clean(self.rules)) {
            self.exposed.get_or_init(|| file);
        }
        let name = &self.exposed.get()?.name;
        let message = format!(
            "~/{name} may have gained a credential while the command ran, so its output and changes are dropped: \
             run it again"
        );
        Some(Fault::new(Code::Clash, message))
    }
}
