//! The look at a library's headers before it is loaded.
//!
//! The system's loader maps segments without checking that the file holds them, so a half-copied
//! library kills the process with SIGBUS. It also reports a library for another processor as
//! "no such file".

use super::{Rejection, cause, shown};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::read::macho::{FatArch, MachHeader, MachOFatFile, Segment};
use object::{Endianness, FileKind, ReadCache, ReadRef, elf, macho};
use std::env::consts::{ARCH, OS};
use std::fs::{self, File};
use std::path::Path;

#[derive(Debug, PartialEq, Eq)]
enum Fault {
    /// The file ends before something that its headers describe.
    Cut,
    /// It is a binary for something else.
    Foreign(&'static str),
    NoLibrary,
}

impl From<object::Error> for Fault {
    fn from(_: object::Error) -> Self {
        Self::Cut
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Elf,
    MachO,
    Pe,
}

const NATIVE: Format = if cfg!(target_vendor = "apple") {
    Format::MachO
} else if cfg!(windows) {
    Format::Pe
} else {
    Format::Elf
};

/// The length of a library's file, if there is one.
pub(super) fn length(path: &Path) -> Result<u64, Rejection> {
    match fs::metadata(path) {
        Ok(metadata) if metadata.is_file() => Ok(metadata.len()),
        Ok(_) => Err(unreadable(path, "it is not a regular file")),
        Err(error) => Err(unreadable(path, &cause(&error))),
    }
}

fn unreadable(path: &Path, why: &str) -> Rejection {
    Rejection::rejected(
        format!("the library {} cannot be read: {why}", shown(path)),
        "Put a readable copy of the library there, or correct the path.",
    )
}

/// Checks that a file is a whole shared library for this system.
pub(super) fn check(path: &Path) -> Result<(), Rejection> {
    let length = length(path)?;
    let file = File::open(path).map_err(|error| unreadable(path, &cause(&error)))?;
    let Err(fault) = inspect(&ReadCache::new(file), NATIVE, ARCH) else { return Ok(()) };
    let copy_again = "Copy it again: under another name first, and then rename it.".to_string();
    let (what, remedy) = match fault {
        _ if length == 0 => ("is empty".into(), copy_again),
        Fault::Cut => (format!("is truncated or damaged: it has {length} bytes"), copy_again),
        Fault::Foreign(what) => {
            (format!("was built for {what}"), format!("Install a build for {OS} on {ARCH}."))
        }
        Fault::NoLibrary => {
            ("is not a shared library".into(), "Name the plugin's shared library.".into())
        }
    };
    Err(Rejection::rejected(format!("the library {} {what}", shown(path)), remedy))
}

fn inspect<'a>(data: impl ReadRef<'a>, native: Format, arch: &str) -> Result<(), Fault> {
    let begins = |magic: &[u8]| data.read_bytes_at(0, magic.len() as u64) == Ok(magic);
    let kind = FileKind::parse(data).ok();
    let (format, system) = match kind {
        _ if begins(&elf::ELFMAG) => (Format::Elf, "Linux"),
        _ if begins(b"MZ") => (Format::Pe, "Windows"),
        Some(
            FileKind::MachO32 | FileKind::MachO64 | FileKind::MachOFat32 | FileKind::MachOFat64,
        ) => (Format::MachO, "macOS"),
        _ => return Err(Fault::NoLibrary),
    };
    match kind {
        _ if format != native => Err(Fault::Foreign(system)),
        // Windows checks a file's sections before it maps them.
        _ if format == Format::Pe => Ok(()),
        Some(FileKind::Elf64) => inspect_elf(data, arch),
        Some(FileKind::MachO64) => inspect_macho(data, 0, arch),
        Some(FileKind::MachOFat32) => inspect_fat::<macho::FatArch32>(data, arch),
        Some(FileKind::MachOFat64) => inspect_fat::<macho::FatArch64>(data, arch),
        Some(_) => Err(Fault::Foreign("a 32-bit processor")),
        None => Err(Fault::Cut),
    }
}

fn within<'a>(data: impl ReadRef<'a>, start: u64, size: u64) -> Result<(), Fault> {
    let end = start.checked_add(size).ok_or(Fault::Cut)?;
    if data.len().is_ok_and(|length| end <= length) { Ok(()) } else { Err(Fault::Cut) }
}

/// A processor that has no name here is left to the system's loader.
fn same_processor(found: Option<&'static str>, arch: &str) -> Result<(), Fault> {
    match found {
        Some(found) if found != arch => Err(Fault::Foreign(found)),
        None if ["x86_64", "aarch64"].contains(&arch) => Err(Fault::Foreign("another processor")),
        _ => Ok(()),
    }
}

fn inspect_elf<'a>(data: impl ReadRef<'a>, arch: &str) -> Result<(), Fault> {
    let header = elf::FileHeader64::<Endianness>::parse(data)?;
    let endian = header.endian()?;
    let processor = match header.e_machine(endian) {
        elf::EM_X86_64 => Some("x86_64"),
        elf::EM_AARCH64 => Some("aarch64"),
        _ => None,
    };
    same_processor(processor, arch)?;
    if header.e_type(endian) != elf::ET_DYN {
        return Err(Fault::NoLibrary);
    }
    for segment in header.program_headers(endian, data)? {
        within(data, segment.p_offset(endian), segment.p_filesz(endian))?;
    }
    // Linkers put the section table last. A copier that sets the length first leaves it zero.
    match header.section_headers(endian, data)? {
        [_, .., last] if last.sh_type(endian) == elf::SHT_NULL => Err(Fault::Cut),
        _ => Ok(()),
    }
}

fn macho_processor(cpu: macho::CpuType) -> Option<&'static str> {
    match cpu {
        macho::CPU_TYPE_X86_64 => Some("x86_64"),
        macho::CPU_TYPE_ARM64 => Some("aarch64"),
        _ => None,
    }
}

fn inspect_macho<'a>(data: impl ReadRef<'a>, start: u64, arch: &str) -> Result<(), Fault> {
    let header = macho::MachHeader64::<Endianness>::parse(data, start)?;
    let endian = header.endian()?;
    same_processor(macho_processor(header.cputype(endian)), arch)?;
    if ![macho::MH_DYLIB, macho::MH_BUNDLE].contains(&header.filetype(endian)) {
        return Err(Fault::NoLibrary);
    }
    let mut commands = header.load_commands(endian, data, start)?;
    while let Some(command) = commands.next()? {
        if let Some((segment, _)) = command.segment_64()? {
            let (offset, size) = segment.file_range(endian);
            within(data, start.saturating_add(offset), size)?;
        }
    }
    Ok(())
}

fn inspect_fat<'a, A: FatArch>(data: impl ReadRef<'a>, arch: &str) -> Result<(), Fault> {
    let slices = MachOFatFile::<A>::parse(data)?.arches();
    let ours = slices.iter().find(|slice| macho_processor(slice.cputype()) == Some(arch));
    let (start, size) = ours.ok_or(Fault::Foreign("another processor"))?.file_range();
    within(data, start, size)?;
    inspect_macho(data, start, arch)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An Arm library of 256 bytes, with one segment that covers them all.
    fn dylib() -> Vec<u8> {
        let header = [0xfeed_facf_u32, 0x0100_000c, 0, 6, 1, 72, 0, 0, 0x19, 72, 0, 0, 0, 0];
        let mut bytes: Vec<u8> = header.iter().flat_map(|word| word.to_le_bytes()).collect();
        bytes.extend([0_u64, 256, 0, 256].iter().flat_map(|word| word.to_le_bytes()));
        bytes.resize(256, 0);
        bytes
    }

    fn universal() -> Vec<u8> {
        let header = [0xcafe_babe_u32, 1, 0x0100_000c, 0, 64, 256, 6];
        let mut bytes: Vec<u8> = header.iter().flat_map(|word| word.to_be_bytes()).collect();
        bytes.resize(64, 0);
        bytes.extend(dylib());
        bytes
    }

    #[test]
    fn mach_o_files_must_be_whole_and_ours() {
        for bytes in [dylib(), universal()] {
            assert_eq!(inspect(&bytes[..], Format::MachO, "aarch64"), Ok(()));
            assert!(matches!(inspect(&bytes[..], Format::MachO, "x86_64"), Err(Fault::Foreign(_))));
            assert_eq!(inspect(&bytes[..], Format::Elf, "aarch64"), Err(Fault::Foreign("macOS")));
            for length in 16..bytes.len() {
                assert_eq!(inspect(&bytes[..length], Format::MachO, "aarch64"), Err(Fault::Cut));
            }
        }
    }
}
