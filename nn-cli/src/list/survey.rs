//! Finds out what becomes of every candidate, loading each in a process of its own.

use super::probe::{self, Finding, Status};
use crate::child::{self, Death};
use crate::settings::Settings;
use nn_host::discovery::Candidate;
use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError, RwLock};
use std::thread;
use std::time::Duration;

/// More than most machines have cores, so that a hanging plugin does not hold up the rest.
const CHILDREN: usize = 8;

/// A finding for each candidate, in the same order.
pub fn survey(candidates: &[Candidate], limit: Duration, settings: &Settings) -> Vec<Finding> {
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for (at, candidate) in candidates.iter().enumerate() {
        by_name.entry(candidate.name()).or_default().push((at, candidate));
    }
    let prober = Prober { limit, settings, hung: Mutex::default(), turn: RwLock::default() };
    let (groups, findings) = (Mutex::new(by_name.into_values()), Mutex::new(BTreeMap::new()));
    let next_group = || lock(&groups).next();
    let work = || {
        while let Some(group) = next_group() {
            let mut winner = None;
            for (at, candidate) in group {
                let finding = prober.examine(candidate, winner);
                if finding.status == Status::Available {
                    winner = Some(candidate);
                }
                lock(&findings).insert(at, finding);
            }
        }
    };
    thread::scope(|scope| {
        for _ in 1..CHILDREN.min(candidates.len()) {
            // With fewer threads it only takes longer.
            let _ = thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
    findings.into_inner().unwrap_or_else(PoisonError::into_inner).into_values().collect()
}

fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Prober<'a> {
    limit: Duration,
    settings: &'a Settings,
    /// Children share it, but for one that must run alone.
    turn: RwLock<()>,
    /// Many manifests can name one library, and it need not be waited for again.
    hung: Mutex<HashMap<PathBuf, Death>>,
}

impl Prober<'_> {
    fn examine(&self, candidate: &Candidate, winner: Option<&Candidate>) -> Finding {
        match (candidate.source().path().zip(candidate.library()), winner) {
            _ if candidate.rejection().is_some() => {
                Finding::of(candidate, &self.settings.options())
            }
            (_, Some(winner)) => {
                let reason = format!("{} comes first", winner.source());
                let remedy = "To use this one, remove that or give this one an earlier place.";
                Finding::unusable(candidate, Status::Shadowed, reason, remedy)
            }
            (None, None) => Finding::of(candidate, &self.settings.options()),
            (Some((manifest, library)), None) => {
                self.ask(manifest, library).unwrap_or_else(|death| {
                    let reason = format!("the library {} {death}", library.display());
                    let is_untried = matches!(death, Death::NotRun(_));
                    let status = if is_untried { Status::Unavailable } else { Status::Rejected };
                    Finding::unusable(candidate, status, reason, &remedy(&death))
                })
            }
        }
    }

    fn ask(&self, manifest: &Path, library: &Path) -> Result<Finding, Death> {
        if let Some(death) = lock(&self.hung).get(library) {
            return Err(death.clone());
        }
        let mut words: Vec<OsString> = vec!["probe".into(), manifest.into()];
        words.extend(self.settings.words().into_iter().map(OsString::from));
        let shared = self.turn.read();
        let mut answer = child::ask(&words, self.limit);
        drop(shared);
        // The other children may have held the last file handles or processes.
        if matches!(answer, Err(Death::NotRun(_))) {
            let _alone = self.turn.write();
            answer = child::ask(&words, self.limit);
        }
        answer.inspect_err(|death| {
            if matches!(death, Death::Hung(_)) {
                lock(&self.hung).insert(library.into(), death.clone());
            }
        })
    }
}

fn remedy(death: &Death) -> String {
    match (death.outside_remedy(), death) {
        (Some(remedy), Death::Hung(_)) => format!("{remedy} Otherwise, remove the plugin."),
        (Some(remedy), _) => remedy.into(),
        (None, _) => "Unless it only ran out of memory or file handles, report this to its \
            author and remove it."
            .into(),
    }
}

/// What the owner of a plugin should know, though it does not stop the plugin from working.
pub fn warnings(candidate: &Candidate, finding: &Finding) -> Vec<String> {
    let mut warnings = Vec::new();
    let files = candidate.source().path().into_iter().chain(candidate.library());
    for open in files.filter_map(writable_by_all) {
        let open = open.to_string_lossy();
        let word = shlex::try_quote(&open).unwrap_or_default();
        let text =
            format!("anyone can overwrite this plugin through {open}. Run `chmod o-w {word}`.");
        if !warnings.contains(&text) {
            warnings.push(text);
        }
    }
    let declared = probe::operations(candidate.manifest());
    if !declared.is_empty() && declared != finding.operations {
        warnings.push(
            "the manifest's operations are not the library's. Write it anew with `nn manifest`."
                .into(),
        );
    }
    warnings
}

/// The file, or a folder above it, that lets any user replace it.
fn writable_by_all(file: &Path) -> Option<PathBuf> {
    let is_open = |path: &&Path| {
        path.metadata().is_ok_and(|metadata| {
            let mode = metadata.permissions().mode();
            // In a sticky folder, such as /tmp, only its owner can replace a file.
            mode & 0o002 != 0 && !(metadata.is_dir() && mode & 0o1000 != 0)
        })
    };
    let real = file.canonicalize().ok()?;
    file.ancestors().chain(real.ancestors()).find(is_open).map(Path::to_path_buf)
}
