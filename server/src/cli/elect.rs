//! `keyquay elect`: simulates elections, and prints what they cost beside what theory predicts.

use anyhow::bail;
use clap::ValueEnum;
use keyquay_election::simulation::{self, Event, Experiment, Figure, Summary};
use keyquay_election::{Status, chang_roberts};
use serde_json::json;

/// Simulate a leader election, and compare its cost with the formula
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The algorithm that every node runs
    #[arg(ignore_case = true)]
    algorithm: Algorithm,
    /// How the nodes are linked
    #[arg(long, ignore_case = true)]
    topology: Topology,
    /// How many nodes there are
    #[arg(long, value_name = "N")]
    nodes: usize,
    /// How many of them start the election, all at once [default: all]
    #[arg(long, value_name = "K")]
    initiators: Option<usize>,
    /// How many elections to average over, each with its own ids and delays
    #[arg(long, value_name = "R", default_value_t = 1)]
    runs: u64,
    /// Repeat the runs that this seed gave [default: a new one, which is printed]
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
    /// Which form of chang-roberts or itai-rodeh to run
    #[arg(long, ignore_case = true)]
    variant: Option<Variant>,
    /// Print the first run as a Mermaid sequence diagram
    #[arg(long)]
    trace: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Algorithm {
    /// Echo with extinction, on any topology
    Echo,
    /// Flooding the maximum, on any topology
    Flood,
    /// Explosion, contraction and information, on a tree
    Tree,
    /// Ids race round a ring
    ChangRoberts,
    /// Nodes without ids draw lots on a ring
    ItaiRodeh,
    /// Nodes without ids merge trees, on any topology; every node runs from the start
    DolevIsraeliMoran,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Topology {
    /// Each node is linked to the next, and the last to the first
    Ring,
    /// A random tree
    Tree,
    /// As near a square as may be
    Grid,
    /// Every node is linked to every other
    #[value(alias = "complete")]
    Mesh,
    /// Connected, with twice as many links as nodes
    Random,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Variant {
    /// chang-roberts (default): nodes that did not start only pass ids on
    Relay,
    /// chang-roberts: they put in their own id if it is larger
    Compete,
    /// itai-rodeh (default): the size of the ring is known exactly
    Exact,
    /// itai-rodeh: it is known within a factor of two
    Approximate,
}

/// Runs the experiment that `args` describe, and prints its result.
pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let experiment = args.experiment()?;
    let summary = experiment.run()?;
    let lines = if args.json {
        vec![format!("{:#}", as_json(&args, &experiment, &summary))]
    } else if args.trace {
        diagram(&experiment, &summary)
    } else {
        report(&experiment, &summary)
    };
    Ok(super::client::output::report((lines.join("\n") + "\n").as_bytes())?)
}

impl Args {
    fn experiment(&self) -> anyhow::Result<Experiment> {
        let topology = match self.topology {
            Topology::Ring => simulation::Topology::Ring,
            Topology::Tree => simulation::Topology::Tree,
            Topology::Grid => simulation::Topology::Grid,
            Topology::Mesh => simulation::Topology::Mesh,
            Topology::Random => simulation::Topology::Random,
        };
        let mut experiment = Experiment::new(self.simulated_algorithm()?, topology, self.nodes);
        experiment.initiators = self.initiators.unwrap_or(self.nodes);
        experiment.runs = self.runs;
        // Short enough to type again, and to survive a JSON reader that has only floats.
        experiment.seed = self.seed.unwrap_or_else(|| rand::random::<u32>().into());
        experiment.trace = self.trace;
        Ok(experiment)
    }

    fn simulated_algorithm(&self) -> anyhow::Result<simulation::Algorithm> {
        use simulation::Algorithm as Simulated;
        Ok(match (self.algorithm, self.variant) {
            (Algorithm::Echo, None) => Simulated::Echo,
            (Algorithm::Flood, None) => Simulated::Flood,
            (Algorithm::Tree, None) => Simulated::Tree,
            (Algorithm::DolevIsraeliMoran, None) => Simulated::DolevIsraeliMoran,
            (Algorithm::ChangRoberts, None | Some(Variant::Relay)) => {
                Simulated::ChangRoberts(chang_roberts::Variant::Relay)
            }
            (Algorithm::ChangRoberts, Some(Variant::Compete)) => {
                Simulated::ChangRoberts(chang_roberts::Variant::Compete)
            }
            (Algorithm::ItaiRodeh, None | Some(Variant::Exact)) => Simulated::ItaiRodeh,
            (Algorithm::ItaiRodeh, Some(Variant::Approximate)) => Simulated::ItaiRodehApproximate,
            (algorithm, Some(variant)) => bail!(
                "{} has no variant {}: chang-roberts has relay and compete, \
                 and itai-rodeh has exact and approximate",
                spelling(&algorithm),
                spelling(&variant),
            ),
        })
    }
}

/// How a choice is written on the command line.
fn spelling(choice: &impl ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

fn initiators(experiment: &Experiment) -> usize {
    match experiment.algorithm {
        simulation::Algorithm::DolevIsraeliMoran => experiment.nodes,
        _ => experiment.initiators,
    }
}

fn figures(summary: &Summary) -> impl Iterator<Item = &Figure> {
    summary.kinds.iter().chain([&summary.messages]).chain(&summary.rounds).chain([&summary.time])
}

fn node_name(summary: &Summary, node: usize) -> String {
    match &summary.first.ids {
        Some(ids) => format!("node {node} (id {})", ids[node]),
        None => format!("node {node}"),
    }
}

/// At most four decimal places, and no trailing zeros.
fn number(value: f64) -> String {
    ((value * 1e4).round() / 1e4).to_string()
}

fn report(experiment: &Experiment, summary: &Summary) -> Vec<String> {
    let Experiment { algorithm, topology, nodes, runs, seed, .. } = *experiment;
    let (links, initiators) = (topology.links(nodes), initiators(experiment));
    let winner = summary.first.leader.map_or("nobody".into(), |node| node_name(summary, node));
    let mut lines = vec![
        format!("{algorithm} on a {topology}, seed {seed}"),
        format!("Nodes n = {nodes}, links m = {links}, initiators k = {initiators}"),
        format!("Winner{}: {winner}", if runs > 1 { " of the first run" } else { "" }),
        format!("Runs with exactly one leader: {} of {runs}", summary.runs_with_one_leader),
        String::new(),
    ];

    let row = |name: &str, cells: [String; 3], formula: &str| {
        let shown = &cells[..if runs > 1 { 3 } else { 1 }];
        let cells: String = shown.iter().map(|cell| format!(" {cell:>12}")).collect();
        format!("{name:<12}{cells}   {formula}").trim_end().to_owned()
    };
    let first_column = if runs > 1 { "mean" } else { "measured" };
    lines.push(row("", [first_column, "least", "most"].map(String::from), "formula"));
    for figure in figures(summary) {
        let mut formulas = figure.formulas.iter().map(|formula| {
            format!("{} {} = {}", formula.relation, formula.expression, number(formula.value))
        });
        let measured = [figure.mean, figure.least, figure.most].map(number);
        lines.push(row(figure.name, measured, &formulas.next().unwrap_or_default()));
        lines.extend(formulas.map(|formula| row("", Default::default(), &formula)));
    }
    lines.extend([String::new(), "Time is in units of the longest delay of a message.".into()]);
    lines
}

/// The report follows as comments, so that the whole output is a diagram.
fn diagram(experiment: &Experiment, summary: &Summary) -> Vec<String> {
    let participants = (0..experiment.nodes)
        .map(|node| format!("participant n{node} as {}", node_name(summary, node)));
    let events = summary.first.trace.iter().filter_map(|event| match event {
        Event::Started(node) => Some(format!("Note over n{node}: starts")),
        Event::Delivered { from, to, message } => Some(format!("n{from}->>n{to}: {message}")),
        Event::Decided(node, Status::Elected) => Some(format!("Note over n{node}: elected")),
        Event::Decided(node, Status::NotElected) => Some(format!("Note over n{node}: not elected")),
        _ => None,
    });
    let comments = (report(experiment, summary).into_iter())
        .filter(|line| !line.is_empty())
        .map(|line| format!("%% {line}"));
    let body = participants.chain(events).chain(comments).map(|line| format!("    {line}"));
    ["sequenceDiagram".to_owned()].into_iter().chain(body).collect()
}

fn as_json(args: &Args, experiment: &Experiment, summary: &Summary) -> serde_json::Value {
    let by_kind: serde_json::Map<_, _> =
        summary.kinds.iter().map(|kind| (kind.name.to_owned(), kind.mean.into())).collect();
    let formulas = figures(summary).flat_map(|figure| {
        figure.formulas.iter().map(|formula| {
            json!({
                "of": figure.name,
                "relation": formula.relation.to_string(),
                "expression": formula.expression,
                "value": formula.value,
            })
        })
    });
    let winner = (summary.first.leader)
        .map(|node| json!({ "node": node, "id": summary.first.ids.as_ref().map(|ids| ids[node]) }));
    let mut reply = json!({
        "algorithm": spelling(&args.algorithm),
        "topology": spelling(&args.topology),
        "nodes": experiment.nodes,
        "links": experiment.topology.links(experiment.nodes),
        "initiators": initiators(experiment),
        "seed": experiment.seed,
        "runs": experiment.runs,
        "runs_with_one_leader": summary.runs_with_one_leader,
        "first_winner": winner,
        "mean_messages": summary.messages.mean,
        "mean_messages_by_kind": by_kind,
        "mean_time": summary.time.mean,
        "formulas": Vec::from_iter(formulas),
    });
    if let Some(rounds) = &summary.rounds {
        reply["mean_rounds"] = rounds.mean.into();
    }
    if args.trace {
        reply["trace"] = diagram(experiment, summary).join("\n").into();
    }
    reply
}
