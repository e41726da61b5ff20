//! The command line's definition, and the manual's agreement with it.

use std::fs;
use std::path::{Path, PathBuf};

use super::*;

/// Passes for a key, a value, a file's name, a hash and a public key.
const ANYTHING: &str = "29acbae141bccaf0b22e1a94d34d0bc7361e526d0bfe12c89794bc9322966dd7";

#[test]
fn the_commands_are_well_formed() {
    Cli::command().debug_assert();
}

#[test]
fn every_serve_flag_is_also_a_variable_and_is_in_the_manual() {
    let manual = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/configuration.md");
    let manual = fs::read_to_string(manual).unwrap();
    for arg in Cli::command().find_subcommand("serve").unwrap().get_arguments() {
        let flag = arg.get_long().unwrap();
        let variable = format!("KEYQUAY_{}", flag.to_uppercase().replace('-', "_"));
        assert_eq!(arg.get_env().unwrap(), variable.as_str());
        assert!(manual.contains(&format!("| `--{flag}")), "--{flag} is not in the manual");
    }
}

#[test]
fn every_command_in_the_manual_parses() {
    let (mut cli, mut count, mut faults) = (Cli::command(), 0, Vec::new());
    for page in ["..", "../docs", "../docs/libraries"].into_iter().flat_map(pages_in) {
        for (line, is_in_prose) in shell_lines(&fs::read_to_string(&page).unwrap()) {
            for words in commands_in(&line) {
                count += 1;
                let Err(error) = cli.try_get_matches_from_mut(&words) else { continue };
                // A sentence may name a command and leave out its operands.
                let is_short =
                    error.kind() == ErrorKind::MissingRequiredArgument || is_help(&error);
                if !(is_in_prose && is_short) {
                    faults.push(format!("{}: {line}: {}", page.display(), in_one_line(&error)));
                }
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(count > 80, "only {count} commands were found");
}

fn pages_in(directory: &str) -> impl Iterator<Item = PathBuf> {
    let entries = Path::new(env!("CARGO_MANIFEST_DIR")).join(directory).read_dir().unwrap();
    entries.map(|entry| entry.unwrap().path()).filter(|it| it.extension() == Some("md".as_ref()))
}

/// What a page tells its reader to type, and whether it stands in a sentence.
fn shell_lines(page: &str) -> Vec<(String, bool)> {
    let mut found = Vec::new();
    for (index, part) in page.replace("\\\n", " ").split("```").enumerate() {
        let is_in_prose = index % 2 == 0;
        let lines: Vec<&str> = match part.split_once('\n') {
            _ if is_in_prose => part.split('`').skip(1).step_by(2).collect(),
            Some(("sh" | "crontab", block)) => block.lines().collect(),
            Some(("console", block)) => {
                block.lines().filter_map(|line| line.trim().strip_prefix("$ ")).collect()
            }
            _ => continue,
        };
        // The second is what a data directory's `FORMAT` file says.
        let is_call = |it: &&str| it.contains("keyquay ") && !it.starts_with("keyquay format ");
        found.extend(lines.into_iter().filter(is_call).map(|it| (it.to_owned(), is_in_prose)));
    }
    found
}

/// The words of each `keyquay` command in a line of shell.
fn commands_in(line: &str) -> Vec<Vec<String>> {
    if let Some((before, rest)) = line.rsplit_once("$(") {
        let (inner, after) = rest.split_once(')').unwrap();
        return [commands_in(inner), commands_in(&format!("{before}{ANYTHING}{after}"))].concat();
    }
    let words = shlex::split(&line.replace(';', " ;")).unwrap();
    let is_operator = |word: &String| [";", "&", "&&", "|", "<", ">"].contains(&word.as_str());
    let comes_first = |word: &&String| word.contains('=') || *word == "do";
    // A crontab's line begins with five fields of time.
    let times = if words.iter().take(5).any(|word| word == "*") { 5 } else { 0 };
    let commands = words[times..].split(is_operator).map(|command| {
        command.iter().skip_while(comes_first).map(|word| filled_in(word).to_owned()).collect()
    });
    commands.filter(|words: &Vec<String>| words.len() > 1 && words[0] == "keyquay").collect()
}

/// A word, or what a reader might put in its place.
fn filled_in(word: &str) -> &str {
    match word {
        "ALGORITHM" => "echo",
        "KEY" => "o4dksfbqk85ogzdb5osziw6befigbuxmuxkuxq8434q89uj56uyy",
        "PORT" => "51820",
        "SHELL" => "bash",
        "T" => "ring",
        "HASH" | "PUBLIC_KEY" => ANYTHING,
        _ if word.starts_with('$') => ANYTHING,
        _ => word,
    }
}
