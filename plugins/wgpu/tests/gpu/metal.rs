//! Translating a shader to Metal's language, which is all that can be tried without a Mac.

use naga::back::msl;
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};

pub fn parse(source: &str) -> Result<(naga::Module, ModuleInfo), Box<dyn std::error::Error>> {
    let module = naga::front::wgsl::parse_str(source)?;
    let optional =
        Capabilities::SUBGROUP | Capabilities::COOPERATIVE_MATRIX | Capabilities::SHADER_FLOAT16;
    let capabilities = Capabilities::IMMEDIATES | optional;
    let info = Validator::new(ValidationFlags::all(), capabilities).validate(&module)?;
    Ok((module, info))
}

pub fn translate(source: &str) -> Result<String, Box<dyn std::error::Error>> {
    let (module, info) = parse(source)?;
    let options = msl::Options { lang_version: (2, 3), ..Default::default() };
    let (text, translated) = msl::write_string(&module, &info, &options, &Default::default())?;
    translated.entry_point_names.into_iter().collect::<Result<Vec<_>, _>>()?;
    assert!(text.contains("kernel void"));
    Ok(text)
}
