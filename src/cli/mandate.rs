//! `mandate add`, `list` and `revoke`.

use std::num::NonZeroU32;
use std::path::PathBuf;

use super::context::Context;
use super::output::{Exit, table};
use crate::broker::{Extent, Mandate, NewMandate};
use crate::call::{Code, Context as _, MandateId, Result};
use crate::policy::Terms;

#[derive(clap::Subcommand)]
pub enum MandateCommand {
    /// Say yes in advance to a tool's R2 calls to some targets.
    Add(Add),
    /// The mandates in force.
    List,
    /// End a mandate.
    Revoke { id: MandateId },
}

#[derive(clap::Args)]
pub struct Add {
    /// Such as mail_send.
    #[arg(required_unless_present_any = ["download", "connect"], requires = "targets")]
    tool: Option<String>,
    /// Exact, or like *@example.com, *.example.com, origin/fix-* or https://example.com/api/*.
    targets: Vec<String>,
    /// Let commands download from these hosts, with GET and HEAD only, until it is revoked.
    #[arg(long, value_name = "HOST", num_args = 1.., conflicts_with = "tool")]
    download: Vec<String>,
    /// Let commands connect to these services, on this machine or in `network.private`, until it is revoked.
    #[arg(long, value_name = "HOST:PORT", num_args = 1.., conflicts_with_all = ["tool", "download", "get_only", "method", "commit"])]
    connect: Vec<String>,
    /// Only GET and HEAD requests.
    #[arg(long)]
    get_only: bool,
    /// Only requests with this HTTP method.
    #[arg(long, conflicts_with = "download")]
    method: Option<String>,
    /// Only a push of this commit, by its full id.
    #[arg(long, value_name = "ID")]
    commit: Option<String>,
    /// Only for sessions in this folder. For a git tool, the current folder by default.
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    #[command(flatten)]
    lasting: Lasting,
}

#[derive(clap::Args)]
pub struct Lasting {
    /// How many calls the mandate covers.
    #[arg(long, value_name = "N")]
    uses: Option<NonZeroU32>,
    /// How long the mandate lasts, such as 2h or 30d. One day by default.
    #[arg(long = "for", value_name = "TIME")]
    time: Option<humantime::Duration>,
    /// Keep the mandate until it is revoked.
    #[arg(long, conflicts_with = "time")]
    keep: bool,
}

impl Lasting {
    /// Absent if none of the options is given.
    pub(super) fn extent(&self) -> Option<Extent> {
        let seconds = self.time.map(|time| time.as_secs().try_into().unwrap_or(u32::MAX)).or(Extent::A_DAY.seconds);
        let extent = Extent { uses: self.uses, seconds: seconds.filter(|_| !self.keep) };
        (self.keep || self.time.is_some() || self.uses.is_some()).then_some(extent)
    }
}

impl MandateCommand {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let operator = context.operator()?;
        let (mandate, verb): (Mandate, _) = match self {
            Self::Add(add) => (operator.post("/v1/mandates", &add.request()?)?, "Given"),
            Self::Revoke { id } => (operator.delete(&format!("/v1/mandates/{id}"))?, "Revoked"),
            Self::List => {
                let mandates: Vec<Mandate> = operator.get("/v1/mandates")?;
                return Ok(context.out.show(&mandates, |mandates| table(mandates.iter().map(row))));
            }
        };
        Ok(context.out.show(&mandate, |mandate| vec![format!("{verb}: {}", row(mandate).join("  "))]))
    }
}

impl Add {
    fn request(self) -> Result<NewMandate> {
        let Self { tool, targets, download, connect, get_only, method, commit, workspace, lasting } = self;
        let extent = lasting.extent().unwrap_or(if tool.is_some() { Extent::A_DAY } else { Extent::default() });
        let terms = match tool {
            Some(tool) => Terms { tool, targets, connect: false, get_only, method, commit },
            None if download.is_empty() => {
                Terms { tool: "command_run".into(), targets: connect, connect: true, ..Terms::default() }
            }
            None => {
                Terms { tool: "command_run".into(), targets: download, connect: false, get_only: true, method, commit }
            }
        };
        // `origin` is another place in each repository.
        let workspace = workspace.or_else(|| terms.tool.starts_with("git_").then(|| ".".into()));
        let workspace =
            workspace.map(std::path::absolute).transpose().or_fault(Code::InvalidWorkspace, "--workspace")?;
        Ok(NewMandate { terms, workspace, extent })
    }
}

fn row(mandate: &Mandate) -> [String; 4] {
    let id = mandate.id.map_or_else(|| "policy".into(), String::from);
    let expiry = mandate.expires.map_or_else(|| "no expiry".into(), |time| format!("until {time}"));
    [
        id,
        mandate.terms.tool.clone(),
        mandate.terms.targets.join(", "),
        [mandate.bounds(), vec![expiry]].concat().join(", "),
    ]
}
