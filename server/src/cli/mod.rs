//! The command line: which commands there are, and how a failure reaches the terminal.

mod admin;
mod client;
mod elect;
mod init;
mod salvage;
mod serve;
mod signals;
#[cfg(test)]
mod tests;
mod variables;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use keyquay_node::{OpenError, Stopped};

use crate::server::BadSetting;

/// A meeting place where programs find each other, even behind NAT
#[derive(Parser)]
#[command(name = "keyquay", version, max_term_width = 100)]
#[command(after_help = "\
    To try it, run `keyquay serve`. In another terminal, run `keyquay put colors red`, and then \
    `keyquay get colors`. `keyquay help COMMAND` explains one command.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Serve(Box<serve::Args>),
    Init(init::Args),
    Salvage(salvage::Args),
    #[command(flatten)]
    Client(Box<client::Command>),
    Elect(elect::Args),
    Admin(Box<admin::Args>),
    /// Print a script that completes keyquay's commands and flags in a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

/// Runs the `keyquay` command. It is public only so that the binary can call it.
pub fn main() -> ExitCode {
    let (complaint, code) = match parse().map(run) {
        Ok(Ok(())) => return ExitCode::SUCCESS,
        Ok(Err(ref error)) if let Some(client::Exit(code)) = error.downcast_ref() => {
            return ExitCode::from(*code);
        }
        Ok(Err(error)) => (format!("error: {error:#}"), exit_status(&error).into()),
        Err(error) if is_help(&error) => error.exit(),
        Err(error) => (in_one_line(&error), ExitCode::from(2)),
    };
    writeln!(io::stderr(), "{complaint}").ok();
    code
}

/// 2, as for a bad flag, tells a supervisor that starting again is no use.
fn exit_status(error: &anyhow::Error) -> u8 {
    let lacks_a_ring =
        matches!(error.downcast_ref(), Some(OpenError::NoRing(_) | OpenError::HasLeft))
            || matches!(error.downcast_ref(), Some(Stopped::NoRing(_)));
    if lacks_a_ring || error.is::<BadSetting>() { 2 } else { 1 }
}

fn parse() -> Result<Command, clap::Error> {
    let (cli, words) = (Cli::command(), std::env::args_os().collect::<Vec<_>>());
    let reader = cli.clone().mut_subcommands(|command| command.mut_args(variables::unless_blank));
    let matches = reader
        .try_get_matches_from(&words)
        .map_err(|error| unless_help_was_an_operand(error, &cli, &words))?;
    if let Some(name) = matches.subcommand_name() {
        variables::refuse_near_misses(&cli, name)?;
    }
    Ok(Cli::from_arg_matches(&matches)?.command)
}

/// clap takes `put KEY -high` for `-h`, and succeeds having stored nothing. So a command that has
/// operands gives its help only when that is all it is asked.
fn unless_help_was_an_operand(
    error: clap::Error,
    cli: &clap::Command,
    words: &[OsString],
) -> clap::Error {
    let (mut command, mut rest) = (cli, words);
    for (index, word) in words.iter().enumerate().skip(1) {
        if let Some(subcommand) = command.find_subcommand(word) {
            (command, rest) = (subcommand, &words[index + 1..]);
        }
    }
    let asks_only_for_help = rest.iter().all(|word| word == "-h" || word == "--help");
    let has_operands = command.get_positionals().next().is_some();
    if error.kind() != ErrorKind::DisplayHelp || asks_only_for_help || !has_operands {
        return error;
    }
    let message = "nothing was done. For a key or value that begins with -, put -- before it, as \
                   in `keyquay put KEY -- -high`. For help, give --help and nothing else";
    clap::Error::raw(ErrorKind::UnknownArgument, message)
}

fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Serve(args) => serve::run(*args),
        Command::Salvage(args) => salvage::run(&args),
        Command::Init(args) => init::run(&args),
        Command::Client(command) => {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(client::run(*command))
        }
        Command::Elect(args) => elect::run(args),
        Command::Admin(args) => admin::run(*args),
        Command::Completions { shell } => {
            // Into memory first, since clap panics if the pipe closes.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "keyquay", &mut script);
            Ok(client::output::report(&script)?)
        }
    }
}

fn is_help(error: &clap::Error) -> bool {
    !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
}

/// clap's complaint and its tips, without the usage: a service's log shows the last line or few.
fn in_one_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let is_usage = |part: &&str| part.starts_with("Usage:") || part.starts_with("For more");
    let parts = text.split("\n\n").take_while(|part| !is_usage(part));
    let parts = parts.map(|part| part.split_whitespace().collect::<Vec<_>>().join(" "));
    parts.collect::<Vec<_>>().join("; ")
}
