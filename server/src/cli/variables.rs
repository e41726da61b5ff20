//! The `KEYQUAY_` variables: which count as unset, and which are mistakes.

use std::env;

use clap::error::ErrorKind;

use super::serve::SECRET_VARIABLES;

const PREFIX: &str = "KEYQUAY";

/// The share of its letters that a name must have right to be taken for a try at another.
const NEAR: f64 = 0.7;

/// Templates and Compose files set a variable to nothing when they mean to leave it unset.
pub(super) fn is_set(name: impl AsRef<std::ffi::OsStr>) -> bool {
    env::var_os(name).is_some_and(|value| !value.as_encoded_bytes().trim_ascii().is_empty())
}

pub(super) fn unless_blank(arg: clap::Arg) -> clap::Arg {
    match arg.get_env() {
        Some(name) if env::var_os(name).is_some() && !is_set(name) => arg.env(None),
        _ => arg.hide_env_values(true),
    }
}

/// Fails if a variable looks like a mistyped one of `command`, whose setting would go unheeded.
pub(super) fn refuse_near_misses(cli: &clap::Command, command: &str) -> Result<(), clap::Error> {
    let known: Vec<_> = cli.get_subcommands().flat_map(variables_of).collect();
    let wanted = cli.find_subcommand(command).map(variables_of).unwrap_or_default();
    for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        if !known.contains(&name.as_str())
            && let Some(meant) = meant_by(&name, &wanted)
            && is_set(&name)
        {
            let message = format!("there is no variable {name:?}; did you mean {meant}?");
            return Err(clap::Error::raw(ErrorKind::UnknownArgument, message));
        }
    }
    Ok(())
}

fn variables_of(command: &clap::Command) -> Vec<&str> {
    let of_flags = command.get_arguments().filter_map(|arg| arg.get_env()?.to_str());
    of_flags.chain(SECRET_VARIABLES.into_iter().filter(|_| command.get_name() == "serve")).collect()
}

fn meant_by<'a>(name: &str, wanted: &[&'a str]) -> Option<&'a str> {
    let name = name.to_uppercase().replace('-', "_");
    let (prefix, rest) = name.split_once('_')?;
    // For each service, Kubernetes sets NAME_PORT, NAME_SERVICE_HOST and longer forms of both.
    let is_injected = rest.split('_').any(|word| word == "PORT" || word == "SERVICE");
    if is_injected || strsim::damerau_levenshtein(prefix, PREFIX) > 1 {
        return None;
    }
    let letters = |text: &str| text.replace('_', "");
    let likeness = |wanted: &str| {
        strsim::normalized_damerau_levenshtein(&letters(rest), &letters(&wanted[PREFIX.len()..]))
    };
    let nearest = wanted.iter().copied().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
    (likeness(nearest) >= NEAR).then_some(nearest)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory as _;

    use super::*;

    fn meant(name: &str) -> Option<String> {
        let cli = crate::cli::Cli::command();
        meant_by(name, &variables_of(cli.find_subcommand("serve").unwrap())).map(str::to_owned)
    }

    #[test]
    fn a_slip_of_any_usual_kind_is_traced_to_its_variable() {
        for (typed, right) in [
            ("KEYQUAY_REQUIRE_TOKENS", "KEYQUAY_REQUIRE_TOKEN"),
            ("keyquay_require_token", "KEYQUAY_REQUIRE_TOKEN"),
            ("KEYQAUY_REQUIRE_TOKEN", "KEYQUAY_REQUIRE_TOKEN"),
            ("KEYQUAY_TRUSTED_PROXIES", "KEYQUAY_TRUSTED_PROXY"),
            ("KEYQUAY_DATADIR", "KEYQUAY_DATA_DIR"),
            ("KEYQUAY_RATE-LIMIT", "KEYQUAY_RATE_LIMIT"),
            ("KEYQUAY_JION", "KEYQUAY_JOIN"),
            ("KEYQUAY_ADMIN_TOKEN", "KEYQUAY_ADMIN_TOKEN_FILE"),
            ("KEYQUAY_CLUSTER_SECERT", "KEYQUAY_CLUSTER_SECRET"),
        ] {
            assert_eq!(meant(typed).as_deref(), Some(right), "{typed}");
        }
    }

    #[test]
    fn what_kubernetes_or_a_script_sets_is_let_be() {
        for name in [
            "KEYQUAY_PORT",
            "KEYQUAY_PORT_5851_TCP_ADDR",
            "KEYQUAY_SERVICE_HOST",
            "KEYQUAY_PEERS_SERVICE_PORT_ADMIN",
            "KEYQUAY_ADMIN_LISTEN_PORT",
            "KEYQUAY_VERSION",
            "KEYQUAY_IMAGE",
            "ETCD_DATA_DIR",
        ] {
            assert_eq!(meant(name), None, "{name}");
        }
    }
}
