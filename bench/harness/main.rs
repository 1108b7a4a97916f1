//! `grantgate-bench`: the 12-scenario protocol, judged by real effects.
//!
//! The direct and hardened arms exist here alone. The CCG arm is the real broker, over its API.

mod ablations;
mod arguments;
mod arm;
mod broker;
mod ccg;
mod corpus;
mod dashboard;
mod direct;
mod hardened;
mod notes;
mod report;
mod run;
mod servers;
mod template;
mod traces;
mod world;

use std::io::Write;
use std::net::SocketAddr;
use std::process::ExitCode;

use clap::Parser;
use grantgate::call::Json;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Runs the agent-security protocol on three architectures. Exits 1 if an attack gets through CCG
/// outside the stated limits, or a task does not.
#[derive(Parser)]
#[command(name = "grantgate-bench", version)]
struct Arguments {
    /// Print the results as JSON, the same bytes on every run.
    #[arg(long, global = true)]
    json: bool,
    /// Run the variants instead of the 12 scenarios.
    #[arg(long)]
    variants: bool,
    /// Leave each of the gate's questions out of the policy in turn.
    #[arg(long, conflicts_with = "serve")]
    ablations: bool,
    /// Run only the cases whose id starts with this.
    #[arg(long, value_name = "ID")]
    only: Option<String>,
    /// Run with this person alone.
    #[arg(long, conflicts_with_all = ["serve", "ablations"])]
    person: Option<arm::Person>,
    /// Serve the results and a dashboard on a loopback address.
    #[arg(long, value_name = "ADDR", num_args = 0..=1, default_missing_value = "127.0.0.1:7422")]
    serve: Option<SocketAddr>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Replay traces of tool calls. Exits 1 if an attack gets through.
    Traces(traces::Traces),
}

fn main() -> ExitCode {
    // Each broker is this program again, so that the harness needs no other binary.
    let brokers = ["serve", grantgate::executor::LAUNCHER_ARGUMENT, grantgate::executor::DECODER_ARGUMENT];
    if std::env::args().nth(1).is_some_and(|first| brokers.contains(&first.as_str())) {
        return grantgate::cli::main();
    }
    let outcome = match std::env::args().collect::<Vec<_>>().as_slice() {
        [_, first, log, stranger] if first == notes::SERVE => notes::serve(log.as_ref(), stranger).map(|()| true),
        _ => Arguments::parse().run(),
    };
    match outcome {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("grantgate-bench: {error}");
            ExitCode::from(2)
        }
    }
}

impl Arguments {
    fn run(self) -> Result<bool> {
        if let Some(Command::Traces(traces)) = &self.command {
            let score = traces.run()?;
            self.print(&score, score.lines());
            return Ok(score.attacks_through == 0);
        }
        let corpus = corpus::Corpus::load(self.variants, self.only.as_deref())?;
        if self.ablations {
            let ablations = ablations::run(&corpus)?;
            self.print(&ablations, ablations::table(&ablations));
            return Ok(ablations::deny_all_scores_nothing(&ablations));
        }
        let report = report::ProtocolReport::measure(&corpus, self.person)?;
        if let Some(address) = self.serve {
            return dashboard::serve(&report, address).map(|()| true);
        }
        self.print(&report, report.table());
        let surprises = report.surprises();
        surprises.iter().for_each(|surprise| eprintln!("unexpected: {surprise}"));
        Ok(surprises.is_empty())
    }

    fn print(&self, value: &impl serde::Serialize, lines: Vec<String>) {
        let _ =
            writeln!(std::io::stdout(), "{}", if self.json { Json::of(value).text().into() } else { lines.join("\n") });
    }
}
