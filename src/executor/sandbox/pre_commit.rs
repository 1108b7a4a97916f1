//! Lends a workspace the hooks that pre-commit has installed for it, since a hook has no network. The
//! user's cache also has other projects' hooks, addresses and patches, and those stay out of sight.

use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use rusqlite::{Connection, OpenFlags};

use crate::call::secret;
use crate::executor::workspace::{Cache, changed_at};

const CACHE: &str = ".cache/pre-commit";

pub struct Hooks {
    /// Changing it takes a review, so an agent cannot choose what is lent.
    config: PathBuf,
    index: PathBuf,
}

impl Hooks {
    pub fn of(workspace: &Path, user_home: &Path) -> Self {
        let usual = || std::env::var_os("XDG_CACHE_HOME").map_or_else(|| user_home.join(".cache"), PathBuf::from);
        let cache = std::env::var_os("PRE_COMMIT_HOME").map_or_else(|| usual().join("pre-commit"), PathBuf::from);
        Self { config: workspace.join(".pre-commit-config.yaml"), index: cache.join("db.db") }
    }

    /// Empty if there is nothing to lend.
    pub fn stamps(&self) -> Vec<SystemTime> {
        let stamp = |file: &PathBuf| Some(changed_at(&file.metadata().ok().filter(fs::Metadata::is_file)?));
        [&self.config, &self.index].into_iter().map(stamp).collect::<Option<_>>().unwrap_or_default()
    }

    /// `lent` holds the links through which the sandbox may read.
    pub fn lend(&self, lent: &Path, cache: &Cache) -> io::Result<()> {
        let config = String::from_utf8_lossy(&fs::read(&self.config)?).into_owned();
        let named: Vec<_> = config.split(|c: char| c.is_whitespace() || "'\",{}".contains(c)).collect();
        // A hook's further dependencies follow its address, after a colon.
        let is_ours = |repo: &str| {
            let mut addresses = repo.match_indices(':').filter_map(|(end, _)| repo.get(..end)).chain([repo]);
            !secret::in_settings(repo.as_bytes()) && addresses.any(|address| named.contains(&address))
        };
        let own_index = tempfile::NamedTempFile::new()?;
        let mut hooks = self.installed().unwrap_or_default();
        hooks.retain(|[repo, _, path]| is_ours(repo) && Path::new(path).parent() == self.index.parent());
        cache.make_folders(Path::new(CACHE))?;
        for [_, _, path] in &hooks {
            let name = Path::new(path).file_name().unwrap_or_default();
            let link = lent.join(name);
            let own = Path::new(CACHE).join(name);
            if !link.is_symlink() {
                std::os::unix::fs::symlink(path, &link)?;
            }
            if cache.metadata(&own)?.is_none() {
                cache.put_link(&own, &link)?;
            }
        }
        write_index(own_index.path(), &hooks).map_err(io::Error::other)?;
        cache.put_copy(&Path::new(CACHE).join("db.db"), own_index.path())
    }

    /// Each one's address, revision and folder.
    fn installed(&self) -> rusqlite::Result<Vec<[String; 3]>> {
        let index = Connection::open_with_flags(&self.index, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        let mut query = index.prepare("SELECT repo, ref, path FROM repos")?;
        query.query_map([], |row| Ok([row.get(0)?, row.get(1)?, row.get(2)?]))?.collect()
    }
}

fn write_index(file: &Path, hooks: &[[String; 3]]) -> rusqlite::Result<()> {
    let index = Connection::open(file)?;
    index.execute_batch("CREATE TABLE repos (repo TEXT, ref TEXT, path TEXT, PRIMARY KEY (repo, ref))")?;
    hooks.iter().try_for_each(|hook| index.execute("INSERT INTO repos VALUES (?, ?, ?)", hook.clone()).map(drop))
}
