//! `--option`, which every command that opens a backend takes.

use nn_host::Options;

#[derive(clap::Args)]
pub struct Settings {
    /// Open the backend with this option, such as threads=3. It can be repeated
    #[arg(long = "option", value_name = "KEY=VALUE", value_parser = pair)]
    pairs: Vec<(String, String)>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => Ok((key.trim().into(), value.into())),
        _ => Err("give it as KEY=VALUE"),
    }
}

impl Settings {
    pub fn options(&self) -> Options {
        self.over(Options::new())
    }

    /// These options, and those of `defaults` that they leave open.
    pub fn over(&self, defaults: Options) -> Options {
        self.pairs.iter().fold(defaults, |all, (key, value)| all.set(key, value))
    }

    /// The value that was given last for a key.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.pairs.iter().rfind(|(given, _)| given == key).map(|(_, value)| value.as_str())
    }

    /// The arguments that give another `nn` the same options.
    pub fn words(&self) -> Vec<String> {
        self.pairs.iter().map(|(key, value)| format!("--option={key}={value}")).collect()
    }

    /// A command of `nn` with these options, as a user would type it.
    pub fn command(&self, args: &[&str]) -> String {
        let options = self.words();
        let words = ["nn"].iter().chain(args).copied().chain(options.iter().map(String::as_str));
        // Only a NUL cannot be quoted, and no argument holds one.
        shlex::try_join(words).unwrap_or_default()
    }
}
