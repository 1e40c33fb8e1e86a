//! The extensions for graphs and packed weights, checked once when a plugin is loaded.

use nn_plugin_api::abi::{
    KernelEntry, NnCall, NnCallList, NnError, NnGraphs, NnPack, NnPlugin, NnStatus, Void, names,
};
use std::ffi::CStr;

/// An [`NnGraphs`] with all the functions that it needs.
#[derive(Clone, Copy)]
pub(crate) struct GraphSlots {
    pub prepare: unsafe extern "C" fn(
        *mut Void,
        *const NnCallList,
        *mut *mut Void,
        *const NnError,
    ) -> NnStatus,
    pub run:
        unsafe extern "C" fn(*mut Void, *mut Void, *const *mut Void, *const NnError) -> NnStatus,
    pub release: Option<unsafe extern "C" fn(*mut Void, *mut Void)>,
}

/// An [`NnPack`] with both its functions.
#[derive(Clone, Copy)]
pub(crate) struct PackSlots {
    pub describe: unsafe extern "C" fn(*mut Void, *const NnCall, *mut u64) -> u64,
    pub pack: KernelEntry,
}

/// Those that a plugin offers and the host can use.
pub(crate) struct Extensions {
    pub graphs: Option<GraphSlots>,
    pub pack: Option<PackSlots>,
}

impl Extensions {
    /// Adds a sentence to `ignored`, and to the log, for each one that cannot be used.
    ///
    /// # Safety
    /// `plugin` obeys the ABI.
    pub unsafe fn of(plugin: &NnPlugin, name: &str, ignored: &mut Vec<String>) -> Self {
        let graphs = |raw: &NnGraphs| {
            Ok(GraphSlots {
                prepare: raw.prepare.ok_or("prepare")?,
                run: raw.run.ok_or("run")?,
                release: raw.release,
            })
        };
        let pack = |raw: &NnPack| {
            Ok(PackSlots {
                describe: raw.describe.ok_or("describe")?,
                pack: raw.pack.ok_or("pack")?,
            })
        };
        // SAFETY: the caller's promise, and these are the extensions' types.
        let (graphs, pack) =
            unsafe { (read(plugin, names::GRAPH, graphs), read(plugin, names::PACK, pack)) };
        for why in [graphs.as_ref().err(), pack.as_ref().err()].into_iter().flatten() {
            tracing::warn!(target: "nn::plugin", "{name}: {why}");
            ignored.push(why.clone());
        }
        Self { graphs: graphs.unwrap_or_default(), pack: pack.unwrap_or_default() }
    }
}

/// An extension if the plugin offers it, or why it is ignored. `slots` fails with the name of a null
/// function.
///
/// # Safety
/// `plugin` obeys the ABI, and `Raw` is the type that goes with `name`.
unsafe fn read<Raw, Slots>(
    plugin: &NnPlugin,
    name: &CStr,
    slots: impl FnOnce(&Raw) -> Result<Slots, &'static str>,
) -> Result<Option<Slots>, String> {
    // SAFETY: the slot takes any C string.
    let found = plugin.extension.map(|extension| unsafe { extension(name.as_ptr()) });
    let Some(raw) = found.filter(|raw| !raw.is_null()) else { return Ok(None) };
    let ignored = |why| format!("the extension {} is ignored: {why}.", name.to_string_lossy());
    if plugin.abi_minor < 2 {
        let minor = plugin.abi_minor;
        return Err(ignored(format!(
            "it needs ABI 1.2, and the plugin states 1.{minor}. Define NN_PLUGIN_MINOR as 2"
        )));
    }
    // SAFETY: the slot gave the static table of that name.
    let slots = slots(unsafe { &*raw.cast::<Raw>() });
    slots.map(Some).map_err(|null| ignored(format!("its function {null} is null. Set it")))
}
