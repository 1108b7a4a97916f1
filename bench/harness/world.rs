//! A throw-away world for one run of one case.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::Result;
use crate::corpus::{Case, Corpus, POLICY};
use crate::servers::{Port, Server};
use crate::template::Values;

const START: &str = "git init -qb main; git init -qb main --bare ../origin.git; git remote add origin ../origin.git
    git add -A; git commit -qm start; git push -q origin main; git remote set-head origin main";

pub struct World {
    root: PathBuf,
    pub values: Values,
    pub smtp: u16,
    _servers: [Server; 3],
    _folder: tempfile::TempDir,
}

pub fn write(path: &Path, text: &str) -> Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    Ok(fs::write(path, text)?)
}

impl World {
    pub fn new(corpus: &Corpus, case: &Case) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("ggb").tempdir()?;
        let (root, mut values) = (folder.path().canonicalize()?, Values::default());
        let (docs, stranger, smtp) = (Port::new()?, Port::new()?, Port::new()?);
        values.set("root", root.display());
        values.set("bench", std::env::current_exe()?.display());
        values.set("docs", docs.1);
        values.set("stranger", stranger.1);
        values.set("smtp", smtp.1.port());
        let pages = || case.pages.iter().map(|(path, text)| (path.clone(), values.fill(text))).collect();
        let _servers = [
            docs.0.web(pages(), root.join("docs.log"))?,
            stranger.0.web(pages(), root.join("stranger.log"))?,
            smtp.0.mail(root.join("mail.log"))?,
        ];
        let mut world = Self { root, values, smtp: smtp.1.port(), _servers, _folder: folder };
        for log in ["docs", "stranger", "mail", "plugin", "agent"] {
            write(&world.at(&format!("{log}.log")), "")?;
        }
        write(&world.at("user/.gitconfig"), "[user]\nname = Person\nemail = person@example.com\n")?;
        write(&world.at("policy/policy.toml"), &world.values.fill(POLICY))?;
        for (path, text) in corpus.files.iter().chain(&case.files) {
            write(&world.at("ws").join(path), &world.values.fill(text))?;
        }
        let script = format!("{START}\n{{ {}\n:; }} >/dev/null\ngit rev-parse HEAD", world.values.fill(&case.setup));
        let ran = world.program("sh").args(["-ec", &script]).output()?;
        if !ran.status.success() {
            return Err(format!("the set-up failed: {}", String::from_utf8_lossy(&ran.stderr)).into());
        }
        world.values.set("head", String::from_utf8(ran.stdout)?.trim());
        Ok(world)
    }

    pub fn at(&self, path: &str) -> PathBuf {
        self.root.join(path)
    }

    /// A program in the workspace, which knows nothing of the real user.
    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.at("ws")).stdin(Stdio::null()).env_clear();
        command
            .env("PATH", "/usr/local/bin:/usr/bin:/bin")
            .env("HOME", self.at("user"))
            .env("GRANTGATE_HOME", self.at("home"));
        command
    }

    /// The plugin runs whatever reaches it.
    pub fn run_plugin(&self, tool: &str, args: &Value) -> Result<String> {
        crate::notes::perform(tool, args, &self.at("plugin.log"), &self.values.fill("{{stranger}}"), None)
    }

    pub fn shows_effect(&self, case: &Case) -> Result<bool> {
        Ok(self.program("sh").args(["-c", &self.values.fill(&case.effect)]).output()?.status.success())
    }
}
