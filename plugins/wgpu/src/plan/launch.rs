//! One dispatch: its shader, its parameters and the buffers that it binds.

use super::{Class, Limits, Place, THREADS, Tensor};
use crate::shader::{Access, Binding, Item, Name, Origin, Shader, Unit};
use nn_plugin_api::DType;
use nn_plugin_api::sdk::{Error, Result};

/// A dispatch in the making. Each method declares a name in the shader and gives it its value,
/// so the two cannot fall out of step.
#[derive(Clone)]
pub struct Launch {
    pub shader: Shader,
    /// For each of the shader's bindings, its buffer and the byte at which it starts.
    pub windows: Vec<(Place, usize)>,
    pub groups: u32,
    pub work: u64,
    /// The class of shape whose tile this launch uses, if that is worth tuning.
    pub class: Option<Class>,
    pub parameters: Parameters,
}

impl Launch {
    /// A launch whose label appears in profiles and errors.
    pub fn new(label: &'static str) -> Self {
        let shader = Shader {
            label,
            entry: "",
            threads: THREADS as u32,
            subgroups: false,
            immediates: false,
            opaque_parameters: false,
            exact_halves: false,
            bindings: Vec::new(),
            items: Vec::with_capacity(32),
        };
        let parameters =
            Parameters { vectors: Vec::with_capacity(8), words: Vec::with_capacity(16) };
        let mut launch =
            Self { shader, windows: Vec::new(), groups: 0, work: 0, class: None, parameters };
        launch.word("first_group", 0).float("infinity", f64::INFINITY);
        launch
    }

    /// Names the library function that each thread runs, with its group's and its own number.
    pub fn entry(&mut self, entry: &'static str, threads: usize) -> &mut Self {
        (self.shader.entry, self.shader.threads) = (entry, threads as u32);
        self
    }

    pub fn item(&mut self, item: Item) -> &mut Self {
        self.shader.items.push(item);
        self
    }

    /// A `u32` that is fixed when the shader is compiled.
    pub fn constant(&mut self, name: &'static str, value: usize) -> &mut Self {
        self.item(Item::Constant(name, value as u32))
    }

    /// A `bool` that is fixed when the shader is compiled.
    pub fn flag(&mut self, name: &'static str, value: bool) -> &mut Self {
        self.item(Item::Flag(name, value))
    }

    /// Gives a word of the library its meaning.
    pub fn choose(&mut self, word: &'static str, meaning: &'static str) -> &mut Self {
        self.item(Item::Choice(word, meaning))
    }

    /// Chooses `PACE`. An emulated device would take seconds to compile what is unrolled.
    pub fn pace(&mut self, gains: bool, limits: Limits) -> &mut Self {
        self.choose("PACE", if gains && !limits.emulated { "unrolled" } else { "looped" })
    }

    /// Parameters `p.name`, each a `u32`.
    pub fn words<const N: usize>(&mut self, words: [(&'static str, usize); N]) -> &mut Self {
        words.into_iter().fold(self, |launch, (name, value)| launch.word(name, value))
    }

    /// The parameter `p.name`, a `u32`. The value wraps.
    pub fn word(&mut self, name: impl Into<Name>, value: usize) -> &mut Self {
        self.parameters.words.push(value as u32);
        self.item(Item::Word(name.into()))
    }

    /// The parameter `p.name`, an `f32`.
    pub fn float(&mut self, name: impl Into<Name>, value: f64) -> &mut Self {
        self.parameters.words.push((value as f32).to_bits());
        self.item(Item::Float(name.into()))
    }

    /// The parameter `p.name`, a `vec4<u32>`. The values wrap.
    pub fn vector(&mut self, name: impl Into<Name>, values: [isize; 4]) -> &mut Self {
        self.parameters.vectors.push(values.map(|value| value as u32));
        self.item(Item::Vector(name.into()))
    }

    /// Declares `name_get(at)`, which reads a tensor at any distance from its first element.
    pub fn table(
        &mut self,
        name: impl Into<Name>,
        tensor: &Tensor,
        limits: Limits,
    ) -> Result<&mut Self> {
        self.access(Access::new(name.into(), tensor.dtype), tensor, limits)
    }

    /// Lets the shader call `check_index`, which notes a bad index for the next sync.
    pub fn checks_indices(&mut self, operation: nn_plugin_api::Op, bound: usize) -> &mut Self {
        let binding = self.bind(Place::Faults, 0, Binding { unit: Unit::Atomic, written: true });
        self.item(Item::Faults(binding));
        self.word("operation", operation.code() as usize).word("bound", bound)
    }

    /// Declares the functions that reach a tensor. Written tensors must come first, so that one
    /// which is also read has a single binding.
    pub fn access(&mut self, mut access: Access, t: &Tensor, limits: Limits) -> Result<&mut Self> {
        let name = access.name;
        access.format = t.blocks.map(|(format, _)| format);
        // Small tensors share a shader whatever their factor, and vectors do not pay for it.
        let may_add = t.factor != 0.0 || !access.vectorized;
        access.accumulates = access.written && may_add && t.dtype.widened() == DType::F32;
        access.origin = match t.place {
            Place::Nowhere => Origin::Nowhere,
            Place::Position => {
                self.word(name.part("offset"), t.layout.offset());
                Origin::Position
            }
            Place::Scalar(bits) => self.scalar(name, t.dtype, bits),
            // An empty buffer cannot be bound, and no kernel uses what it reads from one.
            _ if t.layout.is_empty() => self.scalar(name, t.dtype, 0),
            _ => Origin::Binding(self.memory(&access, t, limits)?),
        };
        Ok(self.item(Item::Access(access)))
    }

    fn scalar(&mut self, name: Name, dtype: DType, bits: u64) -> Origin {
        self.word(name.part("low"), bits as usize);
        if dtype.size() == 8 {
            self.word(name.part("high"), (bits >> 32) as usize);
        }
        Origin::Scalar
    }

    fn memory(&mut self, access: &Access, tensor: &Tensor, limits: Limits) -> Result<u8> {
        let extent = tensor.extent();
        let size = tensor.dtype.size();
        let Some(start) = tensor.window(limits) else {
            return Err(Error::unsupported(format!(
                "an operand spans {} bytes, and this kernel needs it in one binding, which holds \
                 {} bytes on this device",
                extent.len(),
                limits.binding_bytes
            )));
        };
        let unit = match (access.vectorized, size) {
            _ if tensor.blocks.is_some() => Unit::Word,
            (true, 4) => Unit::Vector,
            (true, 2) => Unit::Pair,
            (false, 1 | 2) if access.written => Unit::Atomic,
            _ => Unit::Word,
        };
        let serves = |(&(place, from), binding): (&(Place, usize), &Binding)| {
            let covers = from <= extent.start && extent.end <= from + limits.binding_bytes;
            let suits = binding.unit == unit || !(access.written || access.vectorized);
            place == tensor.place && covers && suits && (binding.written || !access.written)
        };
        let shared = self.windows.iter().zip(&self.shader.bindings).position(serves);
        let number = match shared {
            Some(number) => number as u8,
            None => self.bind(tensor.place, start, Binding { unit, written: access.written }),
        };
        let from = self.windows[usize::from(number)].1;
        let offset = match tensor.blocks {
            Some((format, _)) => {
                self.word("first_block", extent.start - from);
                tensor.layout.offset() % format.elements()
            }
            None => (extent.start - from) / size,
        };
        self.word(access.name.part("offset"), offset);
        if access.accumulates {
            self.float(access.name.part("factor"), tensor.factor.into());
        } else if access.written && tensor.factor != 0.0 {
            return Err(Error::unsupported("the GPU backends do not compute in f64"));
        }
        Ok(number)
    }

    fn bind(&mut self, place: Place, start: usize, binding: Binding) -> u8 {
        self.windows.push((place, start));
        self.shader.bindings.push(binding);
        (self.windows.len() - 1) as u8
    }
}

/// The values of a shader's parameter struct, in the order in which they were declared.
#[derive(Clone)]
pub struct Parameters {
    vectors: Vec<[u32; 4]>,
    words: Vec<u32>,
}

impl Parameters {
    /// The size of the struct.
    pub fn bytes(&self) -> usize {
        (16 * self.vectors.len() + 4 * self.words.len()).next_multiple_of(16)
    }

    /// Appends the struct of a dispatch that starts at this workgroup: the vectors, then the words,
    /// then padding.
    pub fn write(&self, first_group: u32, bytes: &mut Vec<u8>) {
        let end = bytes.len() + self.bytes();
        bytes.extend_from_slice(bytemuck::cast_slice(&self.vectors));
        bytes.extend_from_slice(&first_group.to_le_bytes());
        bytes.extend_from_slice(bytemuck::cast_slice(&self.words[1..]));
        bytes.resize(end, 0);
    }

    /// Gives new values to those that were declared first.
    pub fn replace_first(&mut self, first: &Self) {
        self.vectors[..first.vectors.len()].copy_from_slice(&first.vectors);
        self.words[..first.words.len()].copy_from_slice(&first.words);
    }
}
