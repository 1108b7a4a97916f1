//! Poetry keeps a project's Python environment in its cache, under a name that it makes from the project's path.
//! A command must be able to add to it, so it gets a copy, and a new one when the person's has changed. Other
//! projects' environments stay out of sight.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE;
use ring::digest::{SHA256, digest};

use super::lend::{Request, all_below, find};
use super::place::mirrored;
use super::projects;
use super::watched::Watched;
use crate::call::secret;
use crate::executor::sandbox::Site;
use crate::executor::sandbox::layout::is_credential;
use crate::executor::sandbox::relocate::{self, Relocation};
use crate::executor::workspace::{Cache, Root, changed_at, joined, remove_tree};
use crate::home::private_folder;
use crate::policy::Store;

/// Says which Python the person chose for each project.
const CHOICES: &str = "envs.toml";

/// Nothing of the person's becomes readable, so it gives no links.
pub fn lend(site: &Site, _: &Store, request: &Request, watched: &mut Watched) -> io::Result<Vec<PathBuf>> {
    let Some(theirs) = request.open_source(site, watched) else { return Ok(Vec::new()) };
    let own = request.open_own(site)?;
    let tree = request.mirror.as_ref().map_or_else(|| site.workspace.into(), |mirror| mirrored(mirror, site.workspace));
    for project in request.projects.iter().filter_map(|file| file.parent()) {
        let [their_tag, own_tag] = [site.workspace, &tree].map(|top| tag(&joined(top, project)));
        for name in find(&theirs, &format!("*{their_tag}-py*"), watched) {
            let own_name = PathBuf::from(name.to_string_lossy().replace(&their_tag, &own_tag));
            // An install or a removal changes this folder.
            let packages = find(&theirs, &format!("{}/lib/*/site-packages", name.display()), watched);
            let Some(packages) = packages.first().map(|folder| theirs.path().join(folder)) else { continue };
            watched.add(packages.clone());
            let state = format!("{:?}", changed_at(&packages.metadata()?));
            let record = request.alias.join(&own_name);
            if own.is_folder(&own_name) && fs::read_to_string(&record).is_ok_and(|copied| copied == state) {
                continue;
            }
            let source = Root::open(&theirs.path().join(&name))?;
            let moves = [(source.path().into(), own.path().join(&own_name)), (site.workspace.into(), tree.clone())];
            let staged = request.alias.join("staged");
            copy_environment(site, &source, &staged, &Relocation::inward(moves)?)?;
            own.swap_in(&own_name, &staged)?;
            remove_tree(&staged)?;
            fs::write(record, state)?;
        }
        watched.add(theirs.path().join(CHOICES));
        copy_choice(&theirs, &own, &their_tag, &own_tag)?;
    }
    Ok(Vec::new())
}

/// What follows the project's name in that of its environment.
fn tag(project: &Path) -> String {
    let hash = BASE64_URL_SAFE.encode(digest(&SHA256, project.as_os_str().as_encoded_bytes()));
    format!("-{hash:.8}")
}

/// `copy` is out of every command's reach.
fn copy_environment(site: &Site, source: &Root, copy: &Path, relocation: &Relocation) -> io::Result<()> {
    remove_tree(copy)?;
    private_folder(copy)?;
    let own = Cache::open(copy)?;
    for path in all_below(source, Path::new("")) {
        let Some(entry) = source.metadata(&path)? else { continue };
        let is_in_copy = own.is_folder(path.parent().unwrap_or(&path));
        // Only its top holds settings, such as a `pip.conf`. What packages ship is public.
        let is_settings = path.iter().count() == 1;
        if !is_in_copy || is_settings && is_credential(site.policy, &source.path().join(&path), entry.file_type()) {
            continue;
        }
        if entry.is_dir() {
            own.make_folders(&path)?;
        } else if entry.is_symlink() {
            symlink(source.read_link(&path)?, copy.join(&path))?;
        } else if entry.is_file() && is_activation_script(&path) {
            own.put_text(&path, &secret::without_credentials(&projects::read(source.path(), &path)))?;
        } else if entry.is_file() {
            own.put_copy(&path, source.open_file(&path)?)?;
        } else {
            continue;
        }
        relocation.entry(&copy.join(&path), relocate::is_listed(site.policy, &Path::new(".venv").join(&path)))?;
    }
    Ok(())
}

/// People add their project's variables to these.
fn is_activation_script(path: &Path) -> bool {
    ["bin/activate", "bin/activate.fish", "bin/activate.csh", "bin/postactivate"].iter().any(|name| path == *name)
}

fn copy_choice(theirs: &Root, own: &Cache, their_tag: &str, own_tag: &str) -> io::Result<()> {
    let read =
        |folder: &Root| projects::read(folder.path(), CHOICES.as_ref()).parse::<toml::Table>().unwrap_or_default();
    let Some((name, choice)) = read(theirs).into_iter().find(|(name, _)| name.ends_with(their_tag)) else {
        return Ok(());
    };
    let mut choices = read(own);
    choices.insert(name.replace(their_tag, own_tag), choice);
    own.put_text(CHOICES.as_ref(), &choices.to_string())
}
