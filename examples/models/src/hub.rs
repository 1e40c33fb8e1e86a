//! A model's files, from a folder or from the Hugging Face hub.

use crate::{Result, in_file};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// The path of one file of a model, which is a folder or a name such as `timm/resnet18.a1_in1k`.
/// A download comes from `HF_ENDPOINT`, and is kept under `nn/models` in the user's cache folder.
pub fn file(model: &str, name: &str) -> Result<PathBuf> {
    if Path::new(model).is_dir() {
        return Ok(Path::new(model).join(name));
    }
    let is_word = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    if !model.split_once('/').is_some_and(|(owner, name)| is_word(owner) && is_word(name)) {
        return Err(format!("{model:?} is neither a folder nor a model's name, OWNER/NAME").into());
    }
    let cache = variable("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")));
    let folder =
        cache.ok_or("there is no home folder. Set XDG_CACHE_HOME.")?.join("nn/models").join(model);
    let path = folder.join(name);
    if !path.is_file() {
        let endpoint = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let url = format!("{}/{model}/resolve/main/{name}", endpoint.trim_end_matches('/'));
        eprintln!("downloading {url}");
        in_file(&folder, fs::create_dir_all(&folder))?;
        download(&url, &folder, &path).map_err(|error| {
            format!("cannot download {url}: {error}. --model also takes a folder with the files.")
        })?;
    }
    Ok(path)
}

/// The file gets its name only once it is whole.
fn download(url: &str, folder: &Path, path: &Path) -> Result {
    let patience = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|text| text.parse::<u32>().ok());
    let patience = Some(Duration::from_secs(patience.unwrap_or(60).into()));
    let tls = TlsConfig::builder()
        .provider(TlsProvider::NativeTls)
        .root_certs(RootCerts::PlatformVerifier);
    let config = ureq::Agent::config_builder().tls_config(tls.build()).timeout_connect(patience);
    let response = config.build().new_agent().get(url).call()?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    io::copy(&mut response.into_body().into_reader(), &mut file)?;
    file.persist(path)?;
    Ok(())
}
