//! `nn list`: every plugin that a search finds, with its devices or the reason that it has none.

pub mod probe;
mod survey;

use crate::settings::Settings;
use crate::{Result, child, output};
use nn_host::Registry;
use nn_host::discovery::{Origin, Place};
use probe::{DeviceRecord, Finding, Status};
use serde::Serialize;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Args {
    /// Also show each folder searched, why each file was taken or passed over, and the operations
    #[arg(short, long)]
    verbose: bool,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
    /// How long each plugin may take to load and open a device
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = child::seconds)]
    timeout: Duration,
    #[command(flatten)]
    settings: Settings,
}

#[derive(Serialize)]
struct Entry<'a> {
    name: &'a str,
    version: Option<&'a str>,
    source: String,
    #[serde(flatten)]
    finding: Finding,
    warnings: Vec<String>,
}

pub fn run(args: &Args) -> Result {
    let registry = Registry::discover();
    for place in registry.places() {
        match &place.problem {
            _ if args.verbose && args.json => output::note(describe_place(place)),
            _ if args.verbose => output::line(describe_place(place))?,
            Some(problem) if place.origin == Origin::Variable => {
                output::warn(format_args!(
                    "NN_PLUGIN_PATH has {}: {problem}",
                    place.path.display()
                ));
            }
            Some(problem) if place.path.is_dir() => {
                output::warn(format_args!(
                    "{} cannot be searched: {problem}",
                    place.path.display()
                ));
            }
            _ => {}
        }
    }

    let findings = survey::survey(registry.candidates(), args.timeout, &args.settings);
    let entries = registry.candidates().iter().zip(findings).map(|(candidate, finding)| Entry {
        name: candidate.name(),
        version: candidate.manifest().and_then(|manifest| manifest.version.as_deref()),
        source: candidate.source().to_string(),
        warnings: survey::warnings(candidate, &finding),
        finding,
    });
    let entries: Vec<_> = entries.collect();
    if args.json {
        return output::json(&entries);
    }
    if args.verbose {
        output::line("")?;
    }
    if entries.is_empty() {
        output::note("No backend is installed. `nn list --verbose` shows where to put one.");
    }
    let width = entries.iter().map(|entry| entry.name.len()).max().unwrap_or(0).min(24);
    entries.iter().try_for_each(|entry| output::line(describe(entry, width, args.verbose)))
}

fn describe_place(place: &Place) -> String {
    let mut text = format!("Searched {} ({})", place.path.display(), place.origin);
    match &place.problem {
        Some(problem) => text += &format!(": {problem}"),
        None if place.files.is_empty() => text += ": empty",
        None => {}
    }
    for file in &place.files {
        let name = file.path.file_name().unwrap_or_default().to_string_lossy();
        text += &format!("\n    {}: {}", name.replace('\n', "\\n"), file.note);
    }
    text
}

fn describe(entry: &Entry, width: usize, verbose: bool) -> String {
    let Entry { name, source, finding, .. } = entry;
    let status = match finding.status {
        Status::Available => "available",
        Status::Unavailable => "unavailable",
        Status::Rejected => "rejected",
        Status::Shadowed => "shadowed",
    };
    let mut lines = vec![format!("{name:width$}  {status:11}  {source}")];
    for (index, device) in finding.devices.iter().enumerate() {
        lines.push(format!("{name}:{index}  {}", describe_device(device)));
    }
    for op in &finding.custom {
        let line = format!("{}  in {}  {}", op.signature, op.dtypes.join(" "), op.description);
        lines.push(line.trim_end().into());
    }
    if let Some(reason) = &finding.reason {
        lines.push(format!("{}.", reason.trim_end_matches('.')));
    }
    if verbose || finding.status != Status::Shadowed {
        lines.extend(finding.remedy.clone());
    }
    lines.extend(entry.warnings.iter().map(|warning| format!("warning: {warning}")));
    if verbose {
        lines.extend(finding.ignored.iter().map(|sentence| format!("warning: {sentence}")));
        lines.extend(entry.version.map(|version| format!("version {version}")));
        let mut by_dtypes = std::collections::BTreeMap::<_, Vec<_>>::new();
        for (op, dtypes) in &finding.operations {
            by_dtypes.entry(dtypes.join(" ")).or_default().push(op.as_str());
        }
        lines.extend(by_dtypes.iter().map(|(dtypes, ops)| format!("{dtypes}: {}", ops.join(" "))));
    }
    // A plugin's own line breaks are indented too, so that it cannot pass for another entry.
    lines.join("\n").replace('\n', "\n    ")
}

fn describe_device(device: &DeviceRecord) -> String {
    let mut facts = vec![device.kind.clone()];
    facts
        .extend(device.memory.map(|bytes| format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30))));
    facts.extend((!device.driver.is_empty()).then(|| device.driver.clone()));
    format!("{} ({})", device.name, facts.join(", "))
}
