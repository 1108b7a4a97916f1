//! Fills a command's store from the person's, as a [`Store`] of the policy says. No link is followed within
//! either: commands write the one, and a link in the other could lead anywhere.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use glob::Pattern;

use super::place::make_folder_within;
use super::projects;
use super::watched::Watched;
use crate::executor::sandbox::Site;
use crate::executor::sandbox::layout::lies_in_credentials;
use crate::executor::sandbox::settings::fill;
use crate::executor::workspace::{Cache, FolderId, Root, joined};
use crate::policy::{RelativePath, Store};

/// How many packages of one project file are lent.
const MAX_NAMES: usize = 20_000;
const WILDCARDS: [char; 3] = ['*', '?', '['];

/// One store, for one command.
#[derive(PartialEq)]
pub struct Request {
    /// The person's.
    pub from: Option<PathBuf>,
    /// The name under which commands read that.
    pub alias: PathBuf,
    /// The command's own, and what it was when it was last filled.
    pub folder: PathBuf,
    pub folder_id: Option<FolderId>,
    /// A store that is `in_place` is one for each copy of the workspace.
    pub other_copies: Vec<PathBuf>,
    pub mirror: Option<PathBuf>,
    /// The workspace's files that ask for it.
    pub projects: Vec<PathBuf>,
    pub user_home: PathBuf,
}

impl Request {
    /// Absent if the person has no such store, or if an agent may have chosen where its path leads.
    pub fn open_source(&self, site: &Site, watched: &mut Watched) -> Option<Root> {
        let from = self.from.as_ref()?;
        watched.add(from.clone());
        let mut way = from.ancestors().filter_map(|folder| folder.canonicalize().ok());
        if way.any(|folder| self.private(site).any(|private| folder.starts_with(private))) {
            return None;
        }
        Root::open(&from.canonicalize().ok()?).ok()
    }

    pub fn open_own(&self, site: &Site) -> io::Result<Cache> {
        make_folder_within(&site.state, &self.folder)?;
        Cache::open(&self.folder)
    }

    /// Makes the link through which commands read a folder of the person's store.
    pub fn put_alias(&self, site: &Site, theirs: &Root, folder: &Path) -> io::Result<PathBuf> {
        let alias = joined(&self.alias, folder);
        let name = alias.strip_prefix(&site.state).map_err(io::Error::other)?;
        Cache::open(&site.state)?.keep_link(name, &joined(theirs.path(), folder))?;
        Ok(alias)
    }

    /// A variable can name any folder as a store.
    fn may_read(&self, site: &Site, folder: &Path) -> bool {
        let home = self.user_home.canonicalize().unwrap_or_else(|_| self.user_home.clone());
        !self.private(site).chain([home.as_path()]).any(|kept| kept.starts_with(folder))
            && !lies_in_credentials(site.policy, folder)
    }

    fn private<'a>(&self, site: &'a Site) -> impl Iterator<Item = &'a Path> {
        let private = site.private.iter().map(PathBuf::as_path).filter(|folder| !self.user_home.starts_with(folder));
        private.chain([site.workspace])
    }
}

/// Gives the links in the workspace's state through which commands may read the person's store.
pub fn lend(site: &Site, store: &Store, request: &Request, watched: &mut Watched) -> io::Result<Vec<PathBuf>> {
    let theirs = request.open_source(site, watched);
    if theirs.is_none() && request.folder_id.is_none() {
        return Ok(Vec::new());
    }
    let own = request.open_own(site)?;
    let names = names(site, store, request, watched);
    let [links, copies] = [&store.link, &store.copy].map(|patterns| filled(patterns, &names));

    let mut readable = BTreeSet::new();
    let mut linked = BTreeSet::new();
    if let Some(theirs) = &theirs {
        let found = store.read.iter().flat_map(|pattern| find(theirs, pattern, watched));
        readable.extend(
            found.filter(|folder| theirs.is_folder(folder) && request.may_read(site, &joined(theirs.path(), folder))),
        );
        let found = links.iter().flat_map(|pattern| find(theirs, pattern, watched));
        linked.extend(found.filter(|entry| entry.ancestors().any(|folder| readable.contains(folder))));
    }
    // A link to what the person has removed would stand in the way of a download.
    for entry in links.iter().flat_map(|pattern| find(&own, pattern, &mut Watched::default())) {
        if own.read_link(&entry).is_ok_and(|target| !linked.contains(&entry) || target != request.alias.join(&entry)) {
            own.remove(&entry)?;
        }
    }
    for entry in linked {
        if own.metadata(&entry)?.is_none() {
            own.make_folders(entry.parent().unwrap_or(&entry))?;
            own.put_link(&entry, &request.alias.join(&entry))?;
        }
    }
    let others = request.other_copies.iter().filter_map(|folder| Root::open(folder).ok()).collect::<Vec<_>>();
    for source in theirs.iter().chain(&others) {
        copy(source, &own, &copies, &store.except, watched)?;
    }
    let Some(theirs) = theirs else { return Ok(Vec::new()) };
    readable.iter().map(|folder| request.put_alias(site, &theirs, folder)).collect()
}

fn copy(
    source: &Root,
    own: &Cache,
    patterns: &[String],
    except: &[RelativePath],
    watched: &mut Watched,
) -> io::Result<()> {
    let left_out: BTreeSet<_> =
        except.iter().flat_map(|pattern| find(source, pattern, &mut Watched::default())).collect();
    for path in patterns.iter().flat_map(|pattern| find(source, pattern, watched)) {
        let Ok(file) = source.open_file(&path) else { continue };
        let theirs = file.metadata()?;
        let is_due = own.metadata(&path)?.is_none_or(|ours| ours.modified().ok() < theirs.modified().ok());
        if theirs.is_file() && is_due && !left_out.contains(&path) {
            own.make_folders(path.parent().unwrap_or(&path))?;
            own.put_copy(&path, file)?;
        }
    }
    Ok(())
}

/// The groups of each match of `names` in the project's files. Without `names`, one match with no groups.
fn names(site: &Site, store: &Store, request: &Request, watched: &mut Watched) -> BTreeSet<Vec<String>> {
    let Some(expression) = &store.names else { return [Vec::new()].into() };
    let spelled = |name: &str| {
        let mut spelled = String::new();
        for letter in name.chars() {
            match store.capitals.filter(|_| letter.is_ascii_uppercase()) {
                Some(mark) => spelled.extend([mark, letter.to_ascii_lowercase()]),
                None => spelled.push(letter),
            }
        }
        spelled
    };
    let mut names = BTreeSet::<Vec<String>>::new();
    for file in &request.projects {
        watched.add(site.workspace.join(file));
        for found in expression.captures_iter(&projects::read(site.workspace, file)).take(MAX_NAMES) {
            names.insert(found.iter().skip(1).map(|group| spelled(group.map_or("", |group| group.as_str()))).collect());
        }
    }
    // An agent writes those files.
    let is_plain =
        |name: &String| !name.contains(WILDCARDS) && name.split('/').all(|part| !matches!(part, "" | "." | ".."));
    names.retain(|groups| groups.iter().all(is_plain));
    names
}

fn filled(patterns: &[RelativePath], names: &BTreeSet<Vec<String>>) -> Vec<String> {
    let mut filled = Vec::new();
    for groups in names {
        let group = |number: &str| groups.get(number.parse::<usize>().ok()?.checked_sub(1)?).map(String::as_str);
        filled.extend(patterns.iter().filter_map(|pattern| fill(pattern, group)));
    }
    filled
}

/// The entries that match a pattern. The folders that decide this are watched, but for those of a `**`.
pub fn find(root: &Root, pattern: &str, watched: &mut Watched) -> Vec<PathBuf> {
    let mut found = vec![PathBuf::new()];
    let mut parts = pattern.split_terminator('/').peekable();
    while let Some(part) = parts.next() {
        for folder in std::mem::take(&mut found) {
            if part == "**" {
                found.extend(all_below(root, &folder));
            } else if part.contains(WILDCARDS) {
                watched.add(root.path().join(&folder));
                let wanted = Pattern::new(part).unwrap_or_default();
                let is_wanted =
                    |entry: &PathBuf| entry.file_name().is_some_and(|name| wanted.matches_path(name.as_ref()));
                found.extend(root.children(&folder).unwrap_or_default().into_iter().filter(is_wanted));
            } else if parts.peek().is_some() {
                found.push(folder.join(part));
            } else {
                watched.add(root.path().join(&folder));
                found.extend(Some(folder.join(part)).filter(|entry| matches!(root.metadata(entry), Ok(Some(_)))));
            }
        }
    }
    found
}

/// A folder comes before its entries.
pub fn all_below(root: &Root, top: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    let mut ahead = vec![top.to_owned()];
    while let Some(folder) = ahead.pop() {
        let entries = root.children(&folder).unwrap_or_default();
        found.extend_from_slice(&entries);
        ahead.extend(entries);
    }
    found
}
