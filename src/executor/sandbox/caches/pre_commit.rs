//! Lends a workspace the hooks that pre-commit has installed for it, since a hook has no network. The
//! user's cache also has other projects' hooks, addresses and patches, and those stay out of sight.

use std::io;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, OpenFlags};

use super::lend::Request;
use super::projects;
use super::watched::Watched;
use crate::call::secret;
use crate::executor::sandbox::Site;
use crate::policy::Store;

const INDEX: &str = "db.db";

/// Gives the links through which commands may read the hooks.
pub fn lend(site: &Site, _: &Store, request: &Request, watched: &mut Watched) -> io::Result<Vec<PathBuf>> {
    let Some(theirs) = request.open_source(site, watched) else { return Ok(Vec::new()) };
    // Changing one of these takes a review, so an agent cannot choose what is lent.
    let mut config = String::new();
    for file in &request.projects {
        watched.add(site.workspace.join(file));
        config += &projects::read(site.workspace, file);
    }
    let named: Vec<_> = config.split(|c: char| c.is_whitespace() || "'\",{}".contains(c)).collect();
    // A hook's further dependencies follow its address, after a colon.
    let is_ours = |repo: &str| {
        let mut addresses = repo.match_indices(':').filter_map(|(end, _)| repo.get(..end)).chain([repo]);
        !secret::in_settings(repo.as_bytes()) && addresses.any(|address| named.contains(&address))
    };
    let is_in_store = |path: &Path| path.canonicalize().is_ok_and(|real| real.parent() == Some(theirs.path()));
    watched.add(theirs.path().join(INDEX));
    let mut hooks = installed(&theirs.path().join(INDEX)).unwrap_or_default();
    hooks.retain(|[repo, _, path]| is_ours(repo) && is_in_store(path.as_ref()));

    let own = request.open_own(site)?;
    let mut aliases = Vec::new();
    for name in hooks.iter().filter_map(|[_, _, path]| Path::new(path).file_name()).map(Path::new) {
        let alias = request.put_alias(site, &theirs, name)?;
        if !own.is_folder(name) {
            own.keep_link(name, &alias)?;
        }
        aliases.push(alias);
    }
    let own_index = tempfile::NamedTempFile::new()?;
    write_index(own_index.path(), &hooks).map_err(io::Error::other)?;
    own.put_copy(INDEX.as_ref(), own_index.reopen()?)?;
    Ok(aliases)
}

/// Each one's address, revision and folder.
fn installed(index: &Path) -> rusqlite::Result<Vec<[String; 3]>> {
    let index = Connection::open_with_flags(index, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let mut query = index.prepare("SELECT repo, ref, path FROM repos")?;
    query.query_map([], |row| Ok([row.get(0)?, row.get(1)?, row.get(2)?]))?.collect()
}

fn write_index(file: &Path, hooks: &[[String; 3]]) -> rusqlite::Result<()> {
    let index = Connection::open(file)?;
    index.execute_batch("CREATE TABLE repos (repo TEXT, ref TEXT, path TEXT, PRIMARY KEY (repo, ref))")?;
    hooks.iter().try_for_each(|hook| index.execute("INSERT INTO repos VALUES (?, ?, ?)", hook.clone()).map(drop))
}
