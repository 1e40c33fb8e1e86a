//! A model's files, from a folder or from the Hugging Face hub.

use crate::{Result, in_file};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, fs, thread};
use ureq::config::RedirectAuthHeaders;
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};

const DOWNLOADS: &str = "nn/models";

/// The path of one file of a model, which is a folder or a name such as `timm/resnet18.a1_in1k`.
pub fn file(model: &str, name: &str) -> Result<PathBuf> {
    if Path::new(model).is_dir() {
        return Ok(Path::new(model).join(name));
    }
    Hub::from_variables(|name| env::var(name).ok())?.file(model, name)
}

/// Where published models come from, and where they are kept.
pub struct Hub {
    endpoint: String,
    token: Option<String>,
    /// For how many seconds the server may stay silent. Only a download parses it.
    patience: String,
    /// What Hugging Face's own tools have downloaded.
    shared: hf_hub::Cache,
    downloads: PathBuf,
    /// Where downloads go without `HF_HOME`.
    usual_downloads: Option<PathBuf>,
}

impl Hub {
    /// The hub that Hugging Face's environment variables describe. `docs/models.md` lists them.
    pub fn from_variables(lookup: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let variable = |name| lookup(name).filter(|value| !value.is_empty());
        let folder = |name| variable(name).map(PathBuf::from);
        let usual = folder("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        let (home, caches) = match folder("HF_HOME") {
            Some(home) => (home.clone(), home),
            None => {
                let caches = usual.clone().ok_or("there is no home folder. Set HF_HOME.")?;
                (caches.join("huggingface"), caches)
            }
        };
        let standard = hf_hub::Cache::new(home.join("hub"));
        Ok(Self {
            endpoint: variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into()),
            token: variable("HF_TOKEN").or_else(|| standard.token()),
            patience: variable("HF_HUB_DOWNLOAD_TIMEOUT").unwrap_or("60".into()),
            shared: folder("HF_HUB_CACHE").map_or(standard, hf_hub::Cache::new),
            downloads: caches.join(DOWNLOADS),
            usual_downloads: usual.map(|caches| caches.join(DOWNLOADS)),
        })
    }

    /// The path of one file of the model `OWNER/NAME`, which is downloaded unless it is here.
    pub fn file(&self, model: &str, name: &str) -> Result<PathBuf> {
        let is_word = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        if !model.split_once('/').is_some_and(|(owner, name)| is_word(owner) && is_word(name)) {
            return Err(
                format!("{model:?} is neither a folder nor a model's name, OWNER/NAME").into()
            );
        }
        let folder = self.downloads.join(model);
        let path = folder.join(name);
        let usual = self.usual_downloads.as_ref().map(|usual| usual.join(model).join(name));
        if let Some(kept) = [path.clone()].into_iter().chain(usual).find(|path| path.is_file()) {
            return Ok(kept);
        }
        if let Some(shared) = self.shared.model(model.into()).get(name) {
            return Ok(shared);
        }
        let patience = self.patience()?;
        let url = format!("{}/{model}/resolve/main/{name}", self.endpoint.trim_end_matches('/'));
        eprintln!("downloading {url}");
        in_file(&folder, fs::create_dir_all(&folder))?;
        self.download(&url, &folder, &path, patience).map_err(|error| {
            let remedy = match error.downcast_ref() {
                Some(ureq::Error::StatusCode(401 | 403)) => {
                    "Check the name, and for a gated or private model, HF_TOKEN."
                }
                _ => "--model also takes a folder with the files.",
            };
            format!("cannot download {url}: {error}. {remedy}")
        })?;
        Ok(path)
    }

    fn patience(&self) -> Result<Duration> {
        let text = &self.patience;
        let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        Ok(time
            .ok_or(format!("HF_HUB_DOWNLOAD_TIMEOUT must be a number of seconds, not {text:?}"))?)
    }

    /// The file gets its name only once it is whole.
    fn download(&self, url: &str, folder: &Path, path: &Path, patience: Duration) -> Result {
        let tls = TlsConfig::builder()
            .provider(TlsProvider::NativeTls)
            .root_certs(RootCerts::PlatformVerifier);
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .redirect_auth_headers(RedirectAuthHeaders::SameHost);
        let mut request = config.build().new_agent().get(url);
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        // ureq can limit only the time of a whole body, and a large one may rightly take hours. So
        // a thread receives it, and this one limits the wait for each piece.
        let (sender, pieces) = mpsc::sync_channel(16);
        thread::spawn(move || {
            let receive = || -> Result {
                let mut body = request.call()?.into_body().into_reader();
                let mut piece = vec![0; 1 << 16];
                loop {
                    let len = body.read(&mut piece)?;
                    if len == 0 || sender.send(Ok(Some(piece[..len].to_vec()))).is_err() {
                        return Ok(());
                    }
                }
            };
            drop(sender.send(receive().map(|()| None)));
        });
        let silence = |_| format!("nothing came for {patience:?} (HF_HUB_DOWNLOAD_TIMEOUT)");
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        while let Some(piece) = pieces.recv_timeout(patience).map_err(silence)?? {
            file.write_all(&piece)?;
        }
        file.persist(path)?;
        Ok(())
    }
}
