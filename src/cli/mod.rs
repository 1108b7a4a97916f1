//! The command line. It asks the broker and prints the answer; no rule lives here.

mod audit;
mod backup;
mod calls;
mod context;
mod decide;
mod doctor;
mod executor;
mod history;
mod host;
mod init;
mod jobs;
mod kilo;
mod label;
mod lending;
mod level;
mod mandate;
mod mcp;
mod output;
mod person;
mod plan;
mod policy;
mod rewind;
mod secret;
mod serve;
mod server;
mod space;
mod upkeep;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use context::Context;
pub use output::table;
use output::{Exit, Output};

use crate::call::{ProposalId, Result, SessionId};
use crate::executor::{DECODER_ARGUMENT, LAUNCHER_ARGUMENT, decode, launch};
use crate::home::{Home, Key};

/// A capability-token broker: an AI agent proposes calls, and only granted ones run.
///
/// State lives in $GRANTGATE_HOME (default: ~/.local/state/grantgate).
#[derive(Parser)]
#[command(name = "grantgate", version)]
struct Arguments {
    /// Print JSON instead of text.
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Set up an agent client in this folder, with its own tools off and ours on.
    Init(init::Init),
    /// Check Kilo's configuration.
    #[command(subcommand)]
    Kilo(kilo::KiloCommand),
    /// Answer one event from the Kilo plugin, given as JSON on standard input.
    #[command(hide = true)]
    Host,
    /// Run the broker.
    Serve(serve::Serve),
    /// Check this machine and the broker.
    Doctor {
        /// Print the AppArmor profile for this binary instead.
        #[arg(long)]
        apparmor_profile: bool,
    },
    /// Serve the tools to an agent over MCP, on standard input and output.
    Mcp(mcp::Mcp),
    /// Propose one call as an agent would, and run it if it is granted.
    Call(calls::Call),
    /// Run a file of steps.
    Run(plan::Run),
    /// Print a one-time link to the approval page.
    Open {
        /// Whom it signs in, where several people are enrolled.
        #[arg(long = "as", value_name = "NAME")]
        person: Option<String>,
    },
    /// Show the proposals that wait for you.
    Pending {
        /// Go on, and show each new one as it arrives.
        #[arg(long)]
        watch: bool,
    },
    /// Approve a pending proposal.
    Approve(decide::Approve),
    /// Deny a pending proposal.
    Deny(decide::Deny),
    /// List the commands that run in the background, or end one.
    Jobs(jobs::Jobs),
    /// Take back what a call changed.
    Undo { id: ProposalId },
    /// Take back a call and all later ones of its family, or a whole session. Your own edits stay.
    Rewind(rewind::Rewind),
    /// Show what a call changed, or all that a session did.
    Diff {
        #[arg(value_name = "ID|SESSION")]
        name: String,
    },
    /// List proposals, newest last.
    Log(history::Log),
    /// Say why a proposal was granted, held or denied.
    Explain { id: ProposalId },
    /// List the sessions.
    #[command(subcommand)]
    Session(history::SessionCommand),
    /// Give, list and revoke mandates.
    #[command(subcommand)]
    Mandate(mandate::MandateCommand),
    /// Store tokens that the executor attaches for the agent.
    #[command(subcommand)]
    Secret(secret::SecretCommand),
    /// List or clear the labels that have stuck to files.
    #[command(subcommand)]
    Label(label::LabelCommand),
    /// Manage the keys of outside executors.
    #[command(subcommand)]
    Executor(executor::ExecutorCommand),
    /// Review the upstream MCP servers.
    #[command(subcommand)]
    Server(server::ServerCommand),
    /// Enrol and remove the people who decide.
    #[command(subcommand)]
    Person(person::PersonCommand),
    /// Check, try out and activate a policy.
    #[command(subcommand)]
    Policy(policy::PolicyCommand),
    /// Verify or export the audit log.
    #[command(subcommand)]
    Audit(audit::Audit),
    /// Make a session, or the whole broker, read-only.
    Hold {
        session: Option<SessionId>,
        #[arg(long)]
        reason: Option<String>,
    },
    /// Write the ledger, the keys, the secrets and the journal to an empty folder, encrypted.
    Backup(backup::Backup),
    /// Fill an empty home from a backup.
    Restore(backup::Restore),
    /// Replace one of the broker's keys. The broker must be stopped.
    Rotate { key: Key },
    /// Print the completion script for a shell.
    Completions { shell: clap_complete::Shell },
    /// Lift a hold.
    Resume { session: Option<SessionId> },
}

pub fn main() -> ExitCode {
    match std::env::args_os().nth(1) {
        Some(first) if first == LAUNCHER_ARGUMENT => return launch(),
        Some(first) if first == DECODER_ARGUMENT => return decode(),
        _ => {}
    }
    let arguments = Arguments::parse();
    let out = Output { json: arguments.json };
    let exit = Home::locate().and_then(|home| run(arguments.command, &Context { home, out }));
    ExitCode::from(exit.unwrap_or_else(|fault| out.fault(&fault)) as u8)
}

fn run(command: Command, context: &Context) -> Result<Exit> {
    match command {
        Command::Init(init) => init.run(context),
        Command::Kilo(command) => command.run(context),
        Command::Host => host::run(context),
        Command::Serve(serve) => serve.run(context),
        Command::Doctor { apparmor_profile: true } => Ok(doctor::apparmor_profile(context)),
        Command::Doctor { .. } => Ok(doctor::run(context)),
        Command::Mcp(mcp) => mcp.run(context),
        Command::Call(call) => call.run(context),
        Command::Run(plan) => plan.run(context),
        Command::Open { person } => person::open(context, person),
        Command::Person(command) => command.run(context),
        Command::Pending { watch: true } => decide::watch(context),
        Command::Pending { .. } => decide::pending(context),
        Command::Approve(approve) => approve.run(context),
        Command::Deny(deny) => deny.run(context),
        Command::Jobs(jobs) => jobs.run(context),
        Command::Undo { id } => calls::undo(context, id),
        Command::Rewind(rewind) => rewind.run(context),
        Command::Diff { name } => history::diff(context, &name),
        Command::Log(log) => log.run(context),
        Command::Explain { id } => history::explain(context, id),
        Command::Session(command) => command.run(context),
        Command::Mandate(command) => command.run(context),
        Command::Secret(command) => command.run(context),
        Command::Label(command) => command.run(context),
        Command::Executor(command) => command.run(context),
        Command::Policy(command) => command.run(context),
        Command::Server(command) => command.run(context),
        Command::Audit(audit) => audit.run(context),
        Command::Hold { session, reason } => decide::hold(context, session, reason),
        Command::Backup(backup) => backup.run(context),
        Command::Restore(restore) => restore.run(context),
        Command::Rotate { key } => upkeep::rotate(context, key),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "grantgate", &mut script);
            Ok(context.out.verbatim(&String::from_utf8_lossy(&script)))
        }
        Command::Resume { session } => decide::resume(context, session),
    }
}
