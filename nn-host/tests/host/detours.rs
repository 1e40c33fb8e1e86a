//! Every operation by composition and by fallback. The conformance kit only runs a plugin's own
//! rows, so its cases are run here on plugins that lack them.

use crate::mocks::open;
use nn_backend_reference::Reference;
use nn_check::{CASE_FILES, Kit, check_line};
use nn_host::Backend;
use nn_plugin_api::sdk::{Definition, DeviceMemory, Flags, Open, Plugin, Result};
use nn_plugin_api::{DType, DTypes, Op};
use std::cell::RefCell;

/// It has casts, and in f32 only what the host cannot compose.
struct Narrow;

impl Plugin for Narrow {
    const NAME: &'static str = "narrow";

    fn define(plugin: &mut Definition<Self>) {
        let composed = [Op::Copy, Op::Cat, Op::SliceAssign, Op::Linear, Op::LinearBackward];
        let own: Vec<_> = Op::kernels().filter(|op| !composed.contains(op)).collect();
        plugin.kernel(&own, DType::F32, Flags::NONE, |_, call| Reference::run(call));
        plugin.kernel(&[Op::Cast], DTypes::FLOATS, Flags::NONE, |_, call| Reference::run(call));
    }

    fn open(_: &Open) -> Result<Self> {
        Ok(Self)
    }
}

/// It has memory of its own, and no kernel.
struct Vault;

impl Plugin for Vault {
    const NAME: &'static str = "vault";

    fn define(plugin: &mut Definition<Self>) {
        plugin.device_memory();
    }

    fn open(_: &Open) -> Result<Self> {
        Ok(Self)
    }
}

impl DeviceMemory for Vault {
    type Buffer = RefCell<Vec<u8>>;

    fn alloc(&self, bytes: u64) -> Result<Self::Buffer> {
        Ok(RefCell::new(vec![0xff; bytes as usize]))
    }

    fn write(&self, buffer: &Self::Buffer, offset: u64, source: &[u8]) -> Result<()> {
        buffer.borrow_mut()[offset as usize..][..source.len()].copy_from_slice(source);
        Ok(())
    }

    fn read(&self, buffer: &Self::Buffer, offset: u64, target: &mut [u8]) -> Result<()> {
        target.copy_from_slice(&buffer.borrow()[offset as usize..][..target.len()]);
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        Ok(())
    }
}

/// The bundled cases, and the kit's smaller ones in one dtype of each kind.
fn lines() -> impl Iterator<Item = String> {
    let rows = Op::kernels().flat_map(|op| {
        let dtypes = [DType::F32, DType::F16, DType::I32].into_iter();
        dtypes.filter(move |&dtype| op.def().dtypes.contains(dtype)).map(move |dtype| (op, dtype))
    });
    let names = rows.flat_map(|(op, dtype)| (0..12).map(move |n| format!("{op} {dtype} {n}")));
    let drawn = names.filter_map(|name| Kit::new().case_line(&name));
    CASE_FILES.iter().flat_map(|(_, text)| text.lines().map(String::from)).chain(drawn)
}

#[test]
fn every_operation_is_right_by_composition_and_by_fallback() {
    let backends = [open::<Narrow>(), open::<Vault>()];
    let (mut count, mut failures) = (0, Vec::new());
    for line in lines() {
        count += 1;
        let check = |backend: &Backend| {
            let error = check_line(backend, &line).err()?;
            Some(format!("{backend:?}: {error}\n{line:.300}"))
        };
        failures.extend(backends.iter().filter_map(check));
    }
    assert!(failures.is_empty(), "{} failed:\n{}", failures.len(), failures.join("\n"));
    let [narrow, vault] = backends.map(|backend| backend.counters());
    assert!(count > 2500 && narrow.composed > 500 && vault.fallbacks > 2000, "{count} cases");
}
