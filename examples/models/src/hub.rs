//! A model's files, from a folder or from the Hugging Face hub.

use crate::{Result, in_file, read_json};
use std::collections::BTreeSet;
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

/// The path of a model's weights: its folder, its one file, or the index beside all its shards.
pub fn weights(model: &str) -> Result<PathBuf> {
    if Path::new(model).is_dir() {
        return Ok(model.into());
    }
    Hub::from_variables(|name| env::var(name).ok())?.weights(model)
}

fn is_word(part: &str) -> bool {
    part.starts_with(|c: char| c.is_ascii_alphanumeric())
        && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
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
        if !model.split_once('/').is_some_and(|(owner, name)| is_word(owner) && is_word(name)) {
            return Err(
                format!("{model:?} is neither a folder nor a model's name, OWNER/NAME").into()
            );
        }
        if let Some(kept) = self.kept(model, name) {
            return Ok(kept);
        }
        let path = self.downloads.join(model).join(name);
        self.fetch(model, name, &path).map(|()| path)
    }

    /// Where a file is, if it was downloaded before.
    fn kept(&self, model: &str, name: &str) -> Option<PathBuf> {
        let own = [&self.downloads].into_iter().chain(&self.usual_downloads);
        let own = own.map(|folder| folder.join(model).join(name)).find(|path| path.is_file());
        own.or_else(|| self.shared.model(model.into()).get(name))
    }

    fn fetch(&self, model: &str, name: &str, path: &Path) -> Result {
        let folder = path.parent().unwrap_or(&self.downloads);
        let patience = self.patience()?;
        let url = format!("{}/{model}/resolve/main/{name}", self.endpoint.trim_end_matches('/'));

        in_file(folder, fs::create_dir_all(folder))?;
        self.download(&url, folder, path, patience).map_err(|error| {
            let remedy = match error.downcast_ref() {
                Some(ureq::Error::StatusCode(401 | 403)) => {
                    "Check the name, and for a gated or private model, HF_TOKEN."
                }
                _ => "--model also takes a folder with the files.",
            };
            format!("cannot download {url}: {error}. {remedy}").into()
        })
    }

    /// The path of the weights of the model `OWNER/NAME`: its one file, or the index of its shards.
    pub fn weights(&self, model: &str) -> Result<PathBuf> {
        const INDEX: &str = "model.safetensors.index.json";
        let index = match self.kept(model, INDEX) {
            Some(index) => index,
            None => match self.file(model, "model.safetensors") {
                Ok(whole) => return Ok(whole),
                Err(error) => self.file(model, INDEX).map_err(|_| error)?,
            },
        };
        let json: serde_json::Value = read_json(&index)?;
        let shards = json["weight_map"].as_object().into_iter().flat_map(|map| map.values());
        for name in BTreeSet::from_iter(shards.filter_map(|name| name.as_str())) {
            if !is_word(name) {
                return in_file(
                    &index,
                    Err(format!("its shard {name:?} is not the name of a file")),
                );
            }
            if !index.with_file_name(name).is_file() {
                self.fetch(model, name, &index.with_file_name(name))?;
            }
        }
        Ok(index)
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
        // A file that a model need not have is asked for in silence.
        let mut notice = Some(url);
        while let Some(piece) = pieces.recv_timeout(patience).map_err(silence)?? {
            notice.take().inspect(|url| eprintln!("downloading {url}"));
            file.write_all(&piece)?;
        }
        file.persist(path)?;
        Ok(())
    }
}
