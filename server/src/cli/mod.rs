//! The command line: which commands there are, and how a failure reaches the terminal.

mod admin;
mod client;
mod elect;
mod init;
mod serve;
mod signals;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// A public, shared hash table in which programs behind NAT find each other
#[derive(Parser)]
#[command(name = "keyquay", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Serve(Box<serve::Args>),
    Init(init::Args),
    #[command(flatten)]
    Client(Box<client::Command>),
    Elect(elect::Args),
    Admin(admin::Args),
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
        Ok(Err(error)) => (format!("error: {error:#}"), ExitCode::FAILURE),
        Err(error) if is_help(&error) => error.exit(),
        Err(error) => (in_one_line(&error), ExitCode::from(2)),
    };
    writeln!(io::stderr(), "{complaint}").ok();
    code
}

fn parse() -> Result<Command, clap::Error> {
    let command =
        Cli::command().mut_subcommands(|command| command.mut_args(without_blank_variable));
    Ok(Cli::from_arg_matches(&command.try_get_matches()?)?.command)
}

/// Templates and Compose files set a variable to nothing when they mean to leave it unset.
fn without_blank_variable(arg: clap::Arg) -> clap::Arg {
    let value = arg.get_env().and_then(std::env::var_os);
    if value.is_some_and(|value| value.as_encoded_bytes().trim_ascii().is_empty()) {
        arg.env(None)
    } else {
        arg.hide_env_values(true)
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Serve(args) => serve::run(*args),
        Command::Init(args) => init::run(&args),
        Command::Client(command) => {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(client::run(*command))
        }
        Command::Elect(args) => elect::run(args),
        Command::Admin(args) => admin::run(args),
        Command::Completions { shell } => {
            // Into memory first, since clap panics if the pipe closes.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "keyquay", &mut script);
            Ok(io::stdout().write_all(&script)?)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_commands_are_well_formed() {
        Cli::command().debug_assert();
    }

    #[test]
    fn every_serve_flag_is_also_a_variable_and_is_in_the_manual() {
        let manual = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/configuration.md");
        let manual = std::fs::read_to_string(manual).unwrap();
        for arg in Cli::command().find_subcommand("serve").unwrap().get_arguments() {
            let flag = arg.get_long().unwrap();
            let variable = format!("KEYQUAY_{}", flag.to_uppercase().replace('-', "_"));
            assert_eq!(arg.get_env().unwrap(), variable.as_str());
            assert!(manual.contains(&format!("| `--{flag}")), "--{flag} is not in the manual");
        }
    }
}
