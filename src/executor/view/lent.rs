//! What a command sees of the folders around its workspace: those that the host lent, less what the session
//! may not read, and the packages that a monorepo has hoisted.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::stand_ins::StandIns;
use crate::call::Level;
use crate::executor::sandbox::{Hoisted, LentFolder};
use crate::executor::workspace::{View, below, joined, outermost};

/// The other hidden entries of `node_modules` hold what was built there, which may hold a secret.
const INSTALLED: &[&str] =
    &[".bin", ".pnpm", ".bun", ".store", ".prisma", ".modules.yaml", ".package-lock.json", ".yarn-state.yml"];

/// A lent folder at one moment.
pub struct Lent {
    pub view: View,
    /// It has no stand-ins, so a file that would need one is hidden too.
    pub masks: BTreeSet<PathBuf>,
    pub stand_ins: StandIns,
}

impl Lent {
    /// The workspace, and a worktree's checkout, may lie in it. They have rules of their own, and are left out.
    pub fn new(view: View, workspace: &View) -> Self {
        let mut masks = view.masks().hidden;
        for own in [workspace.path(), workspace.checkout()] {
            masks.extend(own.strip_prefix(view.path()).map(PathBuf::from));
        }
        let stand_ins = StandIns::new(&view, &masks, None);
        masks.extend(stand_ins.masks().chain(stand_ins.files.keys().cloned()));
        Self { view, masks, stand_ins }
    }

    /// A folder that holds something hidden is given entry by entry. So what takes a hidden name later, as
    /// when an editor saves `.env`, stays hidden.
    /// It adds to `links` those that the command needs.
    pub fn for_sandbox(&self, level: Level, links: &mut Vec<(PathBuf, PathBuf)>) -> LentFolder {
        let top = self.view.path();
        let mut lent = LentFolder { top: top.into(), ..LentFolder::default() };
        let mut own_links = Vec::new();
        let mut ahead = vec![PathBuf::new()];
        while let Some(path) = ahead.pop() {
            let Ok(Some(entry)) = self.view.metadata(&path) else { continue };
            let mut hidden = below(&self.masks, &path).peekable();
            if self.masks.contains(&path) {
                continue;
            } else if entry.is_symlink() {
                own_links.extend(self.view.read_link(&path).ok().map(|target| (joined(top, &path), target)));
            } else if hidden.peek().is_some() {
                if hidden.all(|hidden| self.may_be_listed(hidden)) {
                    lent.listable.push(joined(top, &path));
                }
                lent.folders.push(joined(top, &path));
                ahead.extend(self.view.children(&path).unwrap_or_default());
            } else if entry.is_dir() || entry.is_file() {
                lent.entries.push(joined(top, &path));
            }
        }
        if level == Level::Copy {
            // Beside the copy stand links to the real folders, as high up as those can be listed.
            own_links.extend(lent.listable.iter().chain(&lent.entries).map(|path| (path.clone(), path.clone())));
            own_links = outermost(own_links, |(link, _)| link);
        }
        links.extend(own_links);
        lent
    }

    /// The right to list a folder holds for all below it, and the names in a hidden folder are secret too.
    fn may_be_listed(&self, hidden: &Path) -> bool {
        hidden.ends_with(".git") || !(self.view.is_folder(hidden) || self.view.hides_name(hidden))
    }
}

/// A worktree lies elsewhere than its checkout. These links put what is lent where `../lib` finds it from there.
pub fn links_beside_worktree(view: &View, lent: &LentFolder) -> Vec<(PathBuf, PathBuf)> {
    let shown = lent.entries.iter().chain(&lent.folders).filter(|path| !view.checkout().starts_with(path));
    let shown = outermost(shown, |path| path);
    let beside = |path: &PathBuf| {
        let mut steps = view.checkout().ancestors().zip(view.path().ancestors()).skip(1);
        let place = steps.find_map(|(from, to)| Some(to.join(path.strip_prefix(from).ok()?)))?;
        (place != *path && !view.path().starts_with(&place)).then(|| (place, path.clone()))
    };
    shown.into_iter().filter_map(beside).collect()
}

/// The `node_modules` of the projects that the workspace is a package of.
pub fn hoisted(view: &View) -> Vec<Hoisted> {
    let home = std::env::home_dir().unwrap_or_default();
    // A repository is a project of its own, whatever lies above it.
    let is_package = |folder: &&Path| !folder.join(".git").exists();
    let projects = view.path().ancestors().take_while(is_package).filter_map(Path::parent);
    let mut hoisted = Vec::new();
    for project in projects.take_while(|project| !home.starts_with(project)) {
        let folder = project.join("node_modules");
        let is_installed = folder.symlink_metadata().is_ok_and(|entry| entry.is_dir());
        if !is_installed || !project.join("package.json").exists() || !view.is_unmarked(&folder) {
            continue;
        }
        let names = std::fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.file_name());
        let built = names
            .filter(|name| name.as_encoded_bytes().starts_with(b".") && !INSTALLED.iter().any(|kept| name == kept));
        hoisted.push(Hoisted { holes: built.map(|name| folder.join(name)).collect(), folder });
    }
    hoisted
}
