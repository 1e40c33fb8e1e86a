//! GGUF files for tests to read.

/// A file in the making.
#[derive(Clone, Default)]
pub struct Gguf {
    settings: Vec<Vec<u8>>,
    tensors: Vec<Vec<u8>>,
    data: Vec<u8>,
}

fn long(number: usize) -> Vec<u8> {
    (number as u64).to_le_bytes().into()
}

fn text(text: &str) -> Vec<u8> {
    [long(text.len()), text.into()].concat()
}

impl Gguf {
    /// Adds a setting, given the number of its type and its bytes.
    pub fn setting(&mut self, key: &str, kind: u32, bytes: &[u8]) -> &mut Self {
        self.settings.push([&text(key)[..], &kind.to_le_bytes(), bytes].concat());
        self
    }

    /// Adds a text.
    pub fn text(&mut self, key: &str, value: &str) -> &mut Self {
        self.setting(key, 8, &text(value))
    }

    /// Adds an f32.
    pub fn number(&mut self, key: &str, value: f32) -> &mut Self {
        self.setting(key, 6, &value.to_le_bytes())
    }

    fn list(&mut self, key: &str, kind: u32, items: Vec<Vec<u8>>) -> &mut Self {
        self.setting(
            key,
            9,
            &[kind.to_le_bytes().into(), long(items.len()), items.concat()].concat(),
        )
    }

    /// Adds a list of texts.
    pub fn texts(&mut self, key: &str, values: &[impl AsRef<str>]) -> &mut Self {
        self.list(key, 8, values.iter().map(|value| text(value.as_ref())).collect())
    }

    /// Adds a list of i32.
    pub fn numbers(&mut self, key: &str, values: &[i32]) -> &mut Self {
        self.list(key, 5, values.iter().map(|value| value.to_le_bytes().into()).collect())
    }

    /// Adds a tensor whose last axis is innermost, given the number of its type.
    pub fn tensor(&mut self, name: &str, shape: &[usize], kind: u32, bytes: &[u8]) -> &mut Self {
        self.data.resize(self.data.len().next_multiple_of(32), 0);
        self.declare(name, shape, kind, self.data.len()).data.extend(bytes);
        self
    }

    /// Declares one at this byte of the data, whatever lies there.
    pub fn declare(&mut self, name: &str, shape: &[usize], kind: u32, first: usize) -> &mut Self {
        let lengths = shape.iter().rev().flat_map(|&length| long(length)).collect();
        let [rank, kind] = [shape.len() as u32, kind].map(|word| word.to_le_bytes().into());
        self.tensors.push([text(name), rank, lengths, kind, long(first)].concat());
        self
    }

    /// The whole file.
    pub fn bytes(&self) -> Vec<u8> {
        let Self { settings, tensors, data } = self;
        let counts = [long(tensors.len()), long(settings.len())].concat();
        let mut file =
            [b"GGUF\x03\0\0\0".into(), counts, settings.concat(), tensors.concat()].concat();
        file.resize(file.len().next_multiple_of(32), 0);
        [&file[..], data].concat()
    }
}
