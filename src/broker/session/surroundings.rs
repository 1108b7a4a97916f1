//! What a host gives a root session beside its workspace: an environment, and folders to read.
//!
//! Both are kept in the root and hold for its whole family, so a child can never have more than its parent.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Family, Rules, Session};
use crate::call::{Code, Fault, Result, SessionId};
use crate::executor::{Executor, outermost};

const MAX_ENV_BYTES: usize = 1 << 20;
const MAX_LENT_FOLDERS: usize = 16;

/// Checked, and fit to be stored. What is absent stays as the session has it.
pub(super) struct Surroundings {
    env: Option<Arc<BTreeMap<String, String>>>,
    read: Option<Vec<PathBuf>>,
}

impl Surroundings {
    /// `session` is the one that they are meant for.
    pub fn check(
        env: Option<&BTreeMap<String, String>>,
        read: Option<&[PathBuf]>,
        session: &Session,
        executor: &Executor,
        rules: &Rules,
    ) -> Result<Self> {
        let lends = read.is_some_and(|folders| !folders.is_empty());
        if session.parent.is_some() && (env.is_some() || lends) {
            return Err(invalid("a child has its parent's `env` and `read`, and takes none of its own"));
        }
        if lends && session.place().as_os_str().is_empty() {
            return Err(invalid("`read` needs a `workspace`"));
        }
        Ok(Self {
            env: env.map(|env| check_env(env, rules)).transpose()?.map(Arc::new),
            read: read.map(|folders| check_read(folders, session, executor, rules)).transpose()?,
        })
    }

    /// Says whether the session changed.
    pub fn give_to(&self, session: &mut Session) -> bool {
        let mut has_changed = false;
        if self.env.is_some() && session.env != self.env {
            session.env = self.env.clone();
            has_changed = true;
        }
        if let Some(read) = &self.read
            && session.read != *read
        {
            session.read = read.clone();
            session.adapter_read.clear();
            has_changed = true;
        }
        has_changed
    }
}

impl Family<'_> {
    /// Gives them to a session that is open already. Says whether it changed, and so must be saved.
    pub(super) fn surround(&mut self, id: SessionId, surroundings: &Surroundings) -> Result<bool> {
        let session = self.session(id)?;
        let lent_before = session.read.clone();
        let has_changed = surroundings.give_to(session);
        if session.read != lent_before {
            let folders = session.lent_folders();
            self.shared.ledger.write().event(Some(id), "folders_lent", folders);
        }
        Ok(has_changed)
    }
}

fn invalid(why: impl Into<String>) -> Fault {
    Fault::new(Code::InvalidRequest, why.into())
}

fn check_env(env: &BTreeMap<String, String>, rules: &Rules) -> Result<BTreeMap<String, String>> {
    if env.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > MAX_ENV_BYTES {
        return Err(invalid("`env` is larger than 1 MiB"));
    }
    let kept = rules.policy.sandbox().keep(env.clone());
    match kept.iter().find(|(_, value)| value.contains('\0')) {
        Some((name, _)) => Err(invalid(format!("`env`: the value of {name} holds a NUL character"))),
        None => Ok(kept),
    }
}

/// The real paths, sorted, less those that lie in the workspace or in another.
fn check_read(folders: &[PathBuf], session: &Session, executor: &Executor, rules: &Rules) -> Result<Vec<PathBuf>> {
    if folders.len() > MAX_LENT_FOLDERS {
        return Err(invalid(format!("`read` names more than {MAX_LENT_FOLDERS} folders. Lend one above them")));
    }
    let mut lent = Vec::new();
    for folder in folders {
        let real = executor.check_lent_folder(folder, &rules.policy, &rules.own)?;
        if session.checkout.is_some() || !real.starts_with(&session.workspace) {
            lent.push(real);
        }
    }
    Ok(outermost(lent, PathBuf::as_path))
}
