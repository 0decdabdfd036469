//! Both file formats and their keys, by example and by property.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::fmt::Debug;

use gpu_core::{ArtifactFormat, BackendKind, Capabilities, Family, MatrixUnit, profiles};
use kernwright_tuning::accy::{self, Artifact, Reduction, Tile, TileKind, Type};
use kernwright_tuning::{Key, Measurement, Ranked, Record, Records, Space, Subject, Table};
use proptest::prelude::*;
use proptest::sample::{Index, select};

thread_local!(static ALLOCATED: Cell<usize> = const { Cell::new(0) });

/// Counts every byte that each thread asks for, freed or not.
struct Counting;

// SAFETY: it only forwards to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get() + layout.size());
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn decode_within_bounds(bytes: &[u8]) {
    let decoders: [fn(&[u8]); 2] = [|bytes| drop(Records::decode(bytes)), |bytes| drop(accy::decode(bytes))];
    for decode in decoders {
        let before = ALLOCATED.get();
        decode(bytes);
        assert!(ALLOCATED.get() - before <= 8 * bytes.len() + (64 << 10));
    }
}

/// Replaces the checksum of one of our files, so that damage reaches the decoder behind it.
fn resealed(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.truncate(bytes.len().saturating_sub(4));
    [&bytes[..], &crc32fast::hash(&bytes).to_le_bytes()].concat()
}

fn table<K: Ord + Debug, V: Ranked<K> + Debug>(
    entry: impl Strategy<Value = (K, V)>,
) -> impl Strategy<Value = Table<K, V>> {
    prop::collection::vec(entry, 0..12).prop_map(|entries| {
        let mut table = Table::default();
        entries.into_iter().for_each(|(key, value)| table.record(key, value).unwrap());
        table
    })
}

// The ranges are narrow, so that tables share keys and results tie.
fn measurement() -> impl Strategy<Value = Measurement> {
    (0..2u64, 0..2u64, prop_oneof![0..2u64, Just(u64::MAX)], 1..3u32).prop_map(
        |(kernel, candidate, median_ns, samples)| Measurement { kernel, candidate, median_ns, samples },
    )
}

fn records() -> impl Strategy<Value = Records> {
    let key = (
        prop::collection::vec(0..2u64, 0..2),
        select(&["", "qr", "\u{3c4}"][..]),
        select(&[0, u64::MAX][..]),
    );
    table((key, 0..2u32, measurement(), ".{0,2}").prop_map(
        |((bucket, operation, hash), generation, measurement, device)| {
            let (mut key, mut record) = (Key::default(), Record::default());
            (key.bucket, key.operation, key.source, key.l2_bytes) = (bucket, operation.into(), hash, !hash);
            (record.generation, record.measurement, record.candidates, record.device) =
                (generation, measurement, 2, device);
            (key, record)
        },
    ))
}

fn tiles() -> [Tile; 4] {
    let bare = Tile { batch: 1, ..Tile::default() };
    let typed = Tile {
        input_type: Some(Type::F16),
        output_type: Some(Type::F32),
        input_bytes: 2,
        output_bytes: 4,
        ..bare.clone()
    };
    [
        Tile { kind: TileKind::Elementwise, m: 2048, n: 2048, ..bare.clone() },
        Tile { kind: TileKind::MatrixProduct, m: 1, n: 2, k: 3, batch: 4, scratch_bytes: 5, ..typed.clone() },
        Tile {
            kind: TileKind::Reduction,
            m: 1,
            n: 9,
            k: 1,
            reduction: Reduction::Max,
            rank: 2,
            axis: 1,
            extent: 9,
            ..typed
        },
        bare,
    ]
}

fn artifacts() -> impl Strategy<Value = Artifact> {
    let key = (select(&accy::Backend::ALL[5..]), prop::option::of(0..2u32), select(tiles().to_vec()));
    table((key, measurement()).prop_map(|((backend, id, tile), measurement)| {
        let identity =
            accy::Identity { backend, device_id: id, driver_hash: id.map(u64::from), ..Default::default() };
        (accy::Key { identity, tile, candidates: 2, ..Default::default() }, measurement)
    }))
}

fn obeys_the_merge_laws<K: Ord + Clone + Debug, V: Ranked<K> + Clone + Debug + PartialEq>(
    [a, b, c]: &[Table<K, V>; 3],
) {
    let merged = |a: &Table<K, V>, b: &Table<K, V>| {
        let mut both = a.clone();
        both.merge(b.clone());
        both
    };
    assert_eq!(merged(a, b), merged(b, a));
    assert_eq!(merged(&merged(a, b), c), merged(a, &merged(b, c)));
    assert_eq!(merged(a, a), *a);
    assert!(a.iter().all(|(key, held)| merged(a, b).get(key).is_some_and(|kept| !held.beats(kept))));
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, cases: 512, ..Default::default() })]

    #[test]
    fn both_formats_round_trip(ours in records(), theirs in artifacts()) {
        prop_assert_eq!(Records::decode(&ours.encode()).unwrap(), ours);
        prop_assert_eq!(accy::encode(&theirs).len(), 12 + 235 * theirs.len());
        prop_assert_eq!(accy::decode(&accy::encode(&theirs)).unwrap(), theirs);
    }

    #[test]
    fn merging_is_commutative_associative_and_idempotent(
        ours in [records(), records(), records()],
        theirs in [artifacts(), artifacts(), artifacts()],
    ) {
        obeys_the_merge_laws(&ours);
        obeys_the_merge_laws(&theirs);
    }

    #[test]
    fn no_bytes_make_a_decoder_panic_or_overallocate(
        ours in records(),
        theirs in artifacts(),
        noise in any::<Vec<u8>>(),
        edits in prop::collection::vec((any::<Index>(), prop_oneof![any::<u8>(), Just(0xff)]), 1..6),
        cut in any::<Index>(),
    ) {
        decode_within_bounds(&noise);
        for mut bytes in [ours.encode(), accy::encode(&theirs)] {
            decode_within_bounds(&resealed([&bytes[..8], &noise].concat()));
            edits.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
            for bytes in [&bytes[..], &bytes[..cut.index(bytes.len())]] {
                decode_within_bounds(bytes);
                decode_within_bounds(&resealed(bytes.to_vec()));
            }
        }
    }

    #[test]
    fn any_flipped_bit_or_cut_in_our_format_is_noticed(ours in records(), at in any::<Index>(), bit in 0..8) {
        let mut bytes = ours.encode();
        prop_assert!(Records::decode(&bytes[..at.index(bytes.len())]).is_err());
        *at.get_mut(&mut bytes) ^= 1u8 << bit;
        prop_assert!(Records::decode(&bytes).is_err());
    }

    #[test]
    fn any_change_to_the_device_or_kernel_changes_the_key(caps in select(profiles::all()), source in ".*", more in ".+", by in 1..9u32) {
        let key = |caps: &Capabilities, source: &str, names: [&str; 2], settings: &str| {
            Key::new(&Subject::new(&Space::new("op", [source], names), &[8]).with_settings(settings.into()), caps)
        };
        let original = key(&caps, &source, ["a", "b"], "");
        prop_assert_eq!(&key(&caps, &source, ["a", "b"], ""), &original);
        prop_assert_ne!(&key(&caps, &(source.clone() + &more), ["a", "b"], ""), &original);
        prop_assert_ne!(&key(&caps, &source, ["b", "a"], ""), &original);
        prop_assert_ne!(&key(&caps, &source, ["a", "b"], &more), &original);
        for edit in EDITS {
            let mut changed = caps.clone();
            edit(&mut changed, by);
            prop_assert_ne!(&key(&changed, &source, ["a", "b"], ""), &original);
        }
    }
}

/// A change to each capability.
const EDITS: &[fn(&mut Capabilities, u32)] = &[
    |caps, _| caps.identity.backend = BackendKind::External,
    |caps, _| caps.identity.family = Family::Other,
    |caps, by| caps.identity.vendor_id = Some(by),
    |caps, by| caps.identity.device_id = Some(by),
    |caps, by| caps.identity.name += &by.to_string(),
    |caps, by| caps.identity.driver += &by.to_string(),
    |caps, by| caps.identity.compiler += &by.to_string(),
    |caps, by| caps.identity.architecture += &by.to_string(),
    |caps, _| caps.identity.software ^= true,
    |caps, by| caps.subgroups.min_size += by,
    |caps, by| caps.subgroups.max_size += by,
    |caps, _| caps.subgroups.operations ^= true,
    |caps, by| caps.limits.threads += by,
    |caps, by| caps.limits.grid[by as usize % 3] += by,
    |caps, by| caps.limits.shared_bytes += by,
    |caps, by| caps.limits.cluster += by,
    |caps, by| caps.limits.buffer_bytes += u64::from(by),
    |caps, by| caps.limits.region_bytes += u64::from(by),
    |caps, by| caps.limits.spread_bytes += u64::from(by),
    |caps, by| caps.limits.windows += by,
    |caps, _| caps.features.dynamic_shared ^= true,
    |caps, _| caps.features.cooperative_launch ^= true,
    |caps, _| caps.features.dependent_launch ^= true,
    |caps, _| caps.features.tensor_maps ^= true,
    |caps, by| caps.multiprocessors += by,
    |caps, by| caps.l2_bytes += u64::from(by),
    |caps, _| caps.element_types.clear(),
    |caps, _| caps.matrix_units.push(MatrixUnit::Mfma),
    |caps, _| caps.formats.push(ArtifactFormat::Hsaco),
];

#[test]
fn the_densest_file_decodes_within_the_memory_bound() {
    let (mut records, mut record) = (Records::default(), Record::default());
    (record.candidates, record.measurement.samples) = (1, 1);
    for source in 0..20_000 {
        let mut key = Key::default();
        key.source = source;
        records.record(key, record.clone()).unwrap();
    }
    decode_within_bounds(&records.encode());
}

/// Every later release must pass this test with this very file.
#[test]
fn a_version_1_file_opens_whole() {
    let bytes = include_bytes!("fixtures/tuning-v1.kwt");
    let records = Records::decode(bytes).unwrap();
    let describe = |(key, record): (&Key, &Record)| {
        let Key {
            capabilities,
            operation,
            settings,
            source,
            candidates,
            architecture,
            compiler,
            multiprocessors,
            l2_bytes,
            ..
        } = key;
        let Measurement { kernel, candidate, median_ns, samples } = record.measurement;
        format!(
            "{capabilities} {} {operation} {settings} {source} {candidates} {architecture} {compiler} {multiprocessors} {l2_bytes}: \
             {} {kernel} {candidate} {median_ns} {samples} {} {} {}",
            key.shape(),
            record.generation,
            record.candidates,
            record.candidate,
            record.device
        )
    };
    assert_eq!(
        records.iter().map(describe).collect::<Vec<_>>(),
        [
            "1 640x512x512 qr full 2 3 sm_90a NVRTC 13.0 132 52428800: 4 5 6 2600000 11 9 left-8x4 NVIDIA H100",
            "18446744073709551615 262144 square  7 8 vulkan naga 31 0 0: 0 9 0 1 1 1 64 llvmpipe \u{2122}",
        ]
    );
}

/// The file was packed field by field from the format's description, without this crate.
#[test]
fn an_accy_record_has_the_described_bytes() {
    let bytes = include_bytes!("fixtures/elementwise.accy");
    let key = accy::Key {
        identity: accy::Identity {
            vendor_id: Some(0x10de),
            name_hash: accy::name_hash("NVIDIA H100"),
            driver_hash: Some(accy::driver_hash("13.0")),
            ..Default::default()
        },
        subgroup: accy::Subgroup {
            supported: true,
            min_size: 32,
            max_size: 32,
            shuffle: true,
            vote: true,
            ..Default::default()
        },
        limits: accy::Limits {
            max_threads: 1024,
            threads: [1024, 512, 64],
            grid: [7, 8, 9],
            shared_bytes: 49152,
        },
        features: accy::Features {
            element_types: 1 << Type::F32 as u32,
            tensor_cores: true,
            ..Default::default()
        },
        work: accy::Work {
            output_layout_hash: 1,
            input_layout_hash: 2,
            elements: 2048 * 2048,
            resource_class: accy::ResourceClass::Balanced,
            operations_per_kib: 85,
            static_bytes_complete: true,
        },
        tile: tiles()[0].clone(),
        candidates: 8,
        launch_resources_hash: 77,
        ..Default::default()
    };
    let mut artifact = Artifact::default();
    artifact.record(key, Measurement { kernel: 3, candidate: 2, median_ns: 42, samples: 5 }).unwrap();
    assert_eq!(accy::encode(&artifact), bytes);
    assert_eq!(accy::decode(bytes).unwrap(), artifact);
    assert_eq!(accy::fingerprint(bytes), 0x4a09_cb4f_4a77_0e58);

    // The versions, a tag, a flag, the type set, the tile's k, the count of candidates and the samples.
    for (at, byte) in [(4, 7), (12, 5), (16, 7), (32, 2), (104, 1), (161, 1), (207, 2), (243, 0)] {
        let mut damaged = bytes.to_vec();
        damaged[at] = byte;
        assert!(accy::decode(&damaged).is_err(), "byte {at}");
    }
    assert!(accy::decode(&bytes[..bytes.len() - 1]).is_err());
    assert!(accy::decode(&[&bytes[..], &[0]].concat()).is_err());
}

#[test]
fn an_accy_tile_must_fit_its_kind() {
    let [elementwise, product, reduction, none] = tiles();
    let misfits = [
        Tile { batch: 0, ..none.clone() },
        Tile { scratch_bytes: 1, ..none },
        Tile { n: 0, ..elementwise.clone() },
        Tile { input_type: Some(Type::F32), ..elementwise },
        Tile { output_bytes: 0, ..product.clone() },
        Tile { rank: 1, ..product },
        Tile { n: 8, ..reduction.clone() },
        Tile { rank: 1, ..reduction.clone() },
        Tile { reduction: Reduction::None, ..reduction },
    ];
    for tile in misfits {
        let key = accy::Key { tile, candidates: 1, ..Default::default() };
        assert!(Artifact::default().record(key, Measurement { samples: 1, ..Default::default() }).is_err());
    }
}
