//! A plugin's manifest: reading one as people save it, and writing one from a binary.

use super::{Rejection, at_most, cause, library, one_line, quoted, shown};
use crate::custom::is_custom_name;
use crate::error::error;
use crate::table::{Table, is_name};
use crate::{CustomOp, DType, DeviceKind, Op, Result};
use nn_plugin_api::abi::{NN_ABI_MAJOR, NN_ABI_MINOR};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

const REMEDY: &str = "Correct the manifest, or write it anew with `nn manifest LIBRARY`.";
const LONGEST_NAME: usize = 64;
const KEYS: [&str; 9] = [
    "name",
    "abi",
    "library",
    "version",
    "platforms",
    "priority",
    "device_kind",
    "cases",
    "operations",
];

/// What a plugin declares about itself. It displays as the TOML of its file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Manifest {
    /// The backend's name, in lower case.
    pub name: String,
    /// The plugin's own version.
    pub version: Option<String>,
    /// The major and minor version of the ABI that it was written for.
    pub abi: (u32, u32),
    /// The library, relative to the manifest. Empty for a plugin that is linked in.
    pub library: PathBuf,
    /// Where it can work, in the names of [`std::env::consts::OS`]. Empty means anywhere.
    pub platforms: Vec<String>,
    /// Among devices of one kind, `auto` takes the plugin with the highest priority.
    pub priority: i32,
    /// The best kind of device that it may find. Without one, `auto` never picks it.
    pub device_kind: Option<DeviceKind>,
    /// The operations that it has kernels for. Those that this host does not know are left out.
    pub operations: BTreeMap<DType, BTreeSet<Op>>,
    /// The names of its [own operations](CustomOp). Its file lists them among the others.
    pub custom: BTreeMap<DType, BTreeSet<String>>,
    /// The case file for its own operations, relative to the manifest.
    pub cases: Option<PathBuf>,
    remarks: Remarks,
}

/// What is known about a manifest. It is no part of what that declares, so all compare equal.
#[derive(Clone, Debug, Default)]
struct Remarks {
    ignored: Vec<String>,
    custom_ops: &'static [CustomOp],
}

impl Eq for Remarks {}

impl PartialEq for Remarks {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Manifest {
    /// The most bytes that a manifest's file may have.
    pub const MAX_BYTES: usize = 256 * 1024;

    /// Reads the contents of a manifest's file: UTF-8, or UTF-16 with a byte-order mark.
    ///
    /// ```
    /// let text = b"name = 'Tiny'\nabi = 1.0\nlibrary = 'libtiny.so'";
    /// assert_eq!(nn_host::discovery::Manifest::parse(text)?.name, "tiny");
    /// # Ok::<(), nn_host::Error>(())
    /// ```
    ///
    /// # Errors
    /// The line and the cause.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        parse(bytes).map_err(|reason| error!(Rejected, "{reason}"))
    }

    /// Loads a library, which runs its code, and gives the manifest that belongs beside it.
    ///
    /// # Errors
    /// Why the file is no plugin for this host.
    pub fn of_library(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let table = library::load(path).map_err(|rejection| error!(Rejected, "{rejection}"))?;
        let Some(file) = path.file_name().and_then(|name| name.to_str()) else {
            return Err(error!(
                File,
                "{}: a manifest can only name a UTF-8 file name",
                shown(path)
            ));
        };
        Ok(Self { library: file.into(), ..Self::of_table(&table) })
    }

    /// Whether it declares a kernel for this operation and dtype.
    pub fn declares(&self, op: Op, dtype: DType) -> bool {
        self.operations.get(&dtype).is_some_and(|ops| ops.contains(&op))
    }

    /// What this host passed over, as sentences for people: the unknown keys, dtypes and operations
    /// of a manifest's text, or the rows and flags of a library that it cannot use.
    pub fn ignored(&self) -> &[String] {
        &self.remarks.ignored
    }

    /// The declarations of its own operations. Only a manifest that was made from a plugin has
    /// them: a file has just [their names](Self::custom).
    #[doc(hidden)]
    pub fn custom_ops(&self) -> &'static [CustomOp] {
        self.remarks.custom_ops
    }

    /// Whether its ABI has own operations. Before that, their words meant nothing in a manifest.
    fn can_have_custom(&self) -> bool {
        self.abi.1 >= Op::Custom.since()
    }

    pub(super) fn of_table(table: &Table) -> Self {
        let mut operations = BTreeMap::<_, BTreeSet<_>>::new();
        for (op, dtypes) in table.operations() {
            for dtype in dtypes {
                operations.entry(dtype).or_default().insert(op);
            }
        }
        let mut custom = BTreeMap::<_, BTreeSet<_>>::new();
        for op in table.custom.ops {
            for dtype in op.def().dtypes.iter() {
                custom.entry(dtype).or_default().insert(op.name().into());
            }
        }
        Self {
            name: table.name.to_ascii_lowercase(),
            version: table.version.as_deref().map(one_line),
            abi: (NN_ABI_MAJOR, table.abi_minor),
            library: PathBuf::new(),
            platforms: table.platforms.iter().map(|os| one_line(os).to_lowercase()).collect(),
            priority: table.priority,
            device_kind: table.device_kind,
            operations,
            custom,
            cases: None,
            remarks: Remarks {
                ignored: at_most(table.ignored.clone()),
                custom_ops: table.custom.ops,
            },
        }
    }

    pub(super) fn read(path: &Path) -> Result<Self, Rejection> {
        let unreadable = |why: String| {
            let remedy = "Check the path and its permissions, or remove the entry.";
            Rejection::rejected(format!("the manifest cannot be read: {why}"), remedy)
        };
        // Opening a pipe would wait for ever.
        if !fs::metadata(path).map_err(|error| unreadable(cause(&error)))?.is_file() {
            return Err(unreadable("it is not a regular file".into()));
        }
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(Self::MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| unreadable(cause(&error)))?;
        parse(&bytes).map_err(|reason| Rejection::rejected(reason, REMEDY))
    }
}

fn parse(bytes: &[u8]) -> Result<Manifest, String> {
    if bytes.len() > Manifest::MAX_BYTES {
        return Err(format!("the manifest is over the limit of {} bytes", Manifest::MAX_BYTES));
    }
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let table = DeTable::parse(&text).map_err(|error| {
        let line = line_at(&text, error.span().map_or(0, |span| span.start));
        let why = one_line(error.message());
        // Text pasted from a web page can hold spaces that only look like one.
        let visible =
            |c: char| if c.is_whitespace() { c.escape_default().to_string() } else { c.into() };
        let source: String =
            text.lines().nth(line - 1).unwrap_or_default().chars().map(visible).collect();
        format!("line {line} of the manifest is not valid TOML: {why}, in {}", quoted(&source))
    })?;
    let document = Document { text: &text, table: table.get_ref() };

    let name = document.required("name")?;
    let is_valid = |name: &&str| is_name(name) && name.len() <= LONGEST_NAME;
    let name = name.read("1 to 64 ASCII letters, digits, _ and -", |name| {
        Some(name).filter(is_valid).map(str::to_ascii_lowercase)
    })?;
    let abi = document.required("abi")?.read("a version such as \"1.0\"", abi_version)?;
    let library = document.required("library")?.read("the path of a shared library", path)?;
    let mut manifest = Manifest {
        name,
        version: None,
        abi,
        library,
        platforms: Vec::new(),
        priority: 0,
        device_kind: None,
        operations: BTreeMap::new(),
        custom: BTreeMap::new(),
        cases: None,
        remarks: Remarks::default(),
    };
    // Under another major the other keys may mean anything, and the major is the reason to give.
    if abi.0 == NN_ABI_MAJOR {
        document.read_optional_keys(&mut manifest)?;
        manifest.remarks.ignored = at_most(document.unknown_words(manifest.can_have_custom()));
    }
    Ok(manifest)
}

fn path(text: &str) -> Option<PathBuf> {
    (!text.is_empty() && !text.contains('\0')).then(|| text.into())
}

fn abi_version(text: &str) -> Option<(u32, u32)> {
    let parts: Vec<u32> = text.split('.').map(|part| part.parse().ok()).collect::<Option<_>>()?;
    match parts[..] {
        [major] => Some((major, 0)),
        [major, minor] | [major, minor, _] => Some((major, minor)),
        _ => None,
    }
}

fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

/// The spelling that keys and enum values are compared in.
fn folded(word: &str) -> String {
    word.to_lowercase().replace(['-', ' '], "_")
}

struct Document<'a> {
    text: &'a str,
    table: &'a DeTable<'a>,
}

impl<'a> Document<'a> {
    fn optional(&self, key: &'a str) -> Result<Option<Field<'a>>, String> {
        let matching = self.table.iter().filter(|(found, _)| folded(found.get_ref()) == key);
        let mut fields = matching.map(|(_, value)| Field { text: self.text, key, value });
        match (fields.next(), fields.next()) {
            (Some(one), Some(other)) => {
                let (first, second) = (one.line().min(other.line()), one.line().max(other.line()));
                Err(format!("lines {first} and {second} of the manifest both set `{key}`"))
            }
            (one, _) => Ok(one),
        }
    }

    fn required(&self, key: &'a str) -> Result<Field<'a>, String> {
        self.optional(key)?.ok_or_else(|| {
            // A key written below a [header] belongs to that table.
            let nested = self.table.values().find_map(|value| value.get_ref().get(key));
            match nested.map(|value| line_at(self.text, value.span().start)) {
                Some(line) => {
                    format!("line {line} of the manifest: `{key}` must come before any [table]")
                }
                None if self.table.is_empty() => "the manifest is empty".into(),
                None => format!("the manifest has no `{key}`"),
            }
        })
    }

    fn read_optional_keys(&self, manifest: &mut Manifest) -> Result<(), String> {
        if let Some(field) = self.optional("version")? {
            manifest.version = Some(field.read("a string", |text| Some(one_line(text)))?);
        }
        if let Some(field) = self.optional("platforms")? {
            manifest.platforms = field.words()?;
        }
        if let Some(field) = self.optional("priority")? {
            let number = |text: &str| text.replace('_', "").parse().ok();
            manifest.priority = field.read("a whole number of 32 bits", number)?;
        }
        if let Some(field) = self.optional("device_kind")? {
            let kinds: Vec<_> = DeviceKind::ALL.iter().map(|kind| kind.name()).collect();
            // A later minor can have kinds that this host does not know.
            let is_later = manifest.abi.1 > NN_ABI_MINOR;
            manifest.device_kind = field.read(&format!("one of {}", kinds.join(", ")), |text| {
                let kind = DeviceKind::from_name(&folded(text));
                (kind.is_some() || is_later).then_some(kind)
            })?;
        }
        if manifest.can_have_custom()
            && let Some(field) = self.optional("cases")?
        {
            manifest.cases = Some(field.read("the path of a case file", path)?);
        }
        if let Some(field) = self.optional("operations")? {
            let wrong = || field.wrong("a table with a list of operations for each dtype");
            for (key, value) in field.value.get_ref().as_table().ok_or_else(wrong)? {
                let Some(dtype) = DType::from_name(&folded(key.get_ref())) else { continue };
                let words = Field { key: dtype.name(), value, ..field }.words()?;
                let ops = words.iter().filter_map(|word| Op::from_name(word));
                manifest.operations.entry(dtype).or_default().extend(ops);
                let has_custom = manifest.can_have_custom();
                for name in words.into_iter().filter(|word| has_custom && is_custom_name(word)) {
                    manifest.custom.entry(dtype).or_default().insert(name);
                }
            }
            let Manifest { operations, custom, .. } = manifest;
            operations.retain(|dtype, ops| !ops.is_empty() || !custom.contains_key(dtype));
        }
        Ok(())
    }

    /// A sentence for each key, dtype and operation that is not read, in the file's order.
    fn unknown_words(&self, has_custom: bool) -> Vec<String> {
        let too_new =
            |word: &str| format!("{}, which needs `abi` to be 1.2 or later,", quoted(word));
        let mut found = Vec::new();
        for (key, value) in self.table {
            let name = folded(key.get_ref());
            if !KEYS.contains(&name.as_str()) {
                found
                    .push((key.span().start, format!("the unknown key {}", quoted(key.get_ref()))));
            } else if name == "cases" && !has_custom {
                found.push((key.span().start, too_new(key.get_ref())));
            }
            let lists = value.get_ref().as_table().filter(|_| name == "operations");
            for (key, value) in lists.into_iter().flatten() {
                let name = folded(key.get_ref());
                let mut note = |what| found.push((key.span().start, what));
                if KEYS.contains(&name.as_str()) {
                    note(format!("`{name}`, which must come before any [table],"));
                } else if DType::from_name(&name).is_none() {
                    note(format!("the unknown dtype {}", quoted(key.get_ref())));
                } else {
                    let words = Field { text: self.text, key: &name, value }.words();
                    for word in words.iter().flatten().filter(|word| Op::from_name(word).is_none())
                    {
                        match is_custom_name(word) {
                            true if has_custom => {}
                            true => note(too_new(word)),
                            false => note(format!("the unknown operation {}", quoted(word))),
                        }
                    }
                }
            }
        }
        found.sort_by_key(|&(offset, _)| offset);
        let breaks: Vec<_> = self.text.match_indices('\n').map(|(offset, _)| offset).collect();
        let sentence = |(offset, what)| {
            let line = 1 + breaks.partition_point(|&at| at < offset);
            format!("line {line} of the manifest: {what} is ignored.")
        };
        found.into_iter().map(sentence).collect()
    }
}

#[derive(Clone, Copy)]
struct Field<'a> {
    text: &'a str,
    key: &'a str,
    value: &'a Spanned<DeValue<'a>>,
}

impl Field<'_> {
    fn line(&self) -> usize {
        line_at(self.text, self.value.span().start)
    }

    fn source(&self) -> &str {
        self.text.get(self.value.span()).unwrap_or_default()
    }

    fn wrong(&self, expected: &str) -> String {
        let found = quoted(self.value.get_ref().as_str().unwrap_or(self.source()));
        let (line, key) = (self.line(), self.key);
        format!("line {line} of the manifest: `{key}` must be {expected}, not {found}")
    }

    /// Converts a string, or a number or date as it is written, so that 1.10 is not 1.1.
    fn read<T>(&self, expected: &str, convert: impl Fn(&str) -> Option<T>) -> Result<T, String> {
        let text = match self.value.get_ref() {
            DeValue::String(text) => Some(text.trim()),
            DeValue::Integer(_) | DeValue::Float(_) | DeValue::Datetime(_) => Some(self.source()),
            _ => None,
        };
        text.and_then(convert).ok_or_else(|| self.wrong(expected))
    }

    /// The words of a list of strings, or of one string, in lower case.
    fn words(&self) -> Result<Vec<String>, String> {
        let items = match self.value.get_ref() {
            DeValue::Array(items) => &items[..],
            _ => std::slice::from_ref(self.value),
        };
        let mut words = Vec::new();
        for value in items {
            let wrong = || Field { value, ..*self }.wrong("a list of strings");
            let parts = value.get_ref().as_str().ok_or_else(wrong)?.split(',').map(str::trim);
            words.extend(parts.filter(|w| !w.is_empty()).map(|w| one_line(w).to_lowercase()));
        }
        Ok(words)
    }
}

impl fmt::Display for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let string = |text: &str| toml::Value::from(text).to_string();
        writeln!(f, "name = {}", string(&self.name))?;
        if let Some(version) = &self.version {
            writeln!(f, "version = {}", string(version))?;
        }
        writeln!(f, "abi = \"{}.{}\"", self.abi.0, self.abi.1)?;
        writeln!(f, "library = {}", string(&self.library.to_string_lossy()))?;
        if !self.platforms.is_empty() {
            writeln!(f, "platforms = {}", toml::Value::from(self.platforms.clone()))?;
        }
        writeln!(f, "priority = {}", self.priority)?;
        if let Some(kind) = self.device_kind {
            writeln!(f, "device_kind = \"{kind}\"")?;
        }
        if let Some(cases) = &self.cases {
            writeln!(f, "cases = {}", string(&cases.to_string_lossy()))?;
        }
        writeln!(f, "\n[operations]")?;
        self.custom_ops().iter().try_for_each(|op| writeln!(f, "# {op}"))?;
        for dtype in self.operations.keys().chain(self.custom.keys()).collect::<BTreeSet<_>>() {
            writeln!(f, "{dtype} = [")?;
            let built_in = self.operations.get(dtype).into_iter().flatten().map(|op| op.name());
            let own = self.custom.get(dtype).into_iter().flatten().map(String::as_str);
            let names: Vec<_> = built_in.chain(own).map(|name| string(name) + ",").collect();
            for line in names.chunks(5) {
                writeln!(f, "    {}", line.join(" "))?;
            }
            writeln!(f, "]")?;
        }
        Ok(())
    }
}
