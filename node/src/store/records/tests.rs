use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use waypost_api::MessageId;
use waypost_storage::state::LookupRecord;

use super::*;

type Content = Mutex<Vec<u8>>;

/// Files in memory, which the test can count and damage.
#[derive(Default)]
struct Memory(Vec<Weak<Content>>);

impl Memory {
    fn files(&self) -> Vec<Arc<Content>> {
        self.0.iter().filter_map(Weak::upgrade).collect()
    }
}

impl ScratchFiles for Memory {
    fn create_scratch_file(&mut self) -> Result<Box<dyn ScratchFile>, String> {
        let file = Arc::<Content>::default();
        self.0.push(Arc::downgrade(&file));
        Ok(Box::new(file))
    }
}

impl ScratchFile for Arc<Content> {
    fn write_at(&mut self, bytes: &[u8], offset: u64) -> Result<(), String> {
        let mut content = self.lock().unwrap();
        assert_eq!(offset, content.len() as u64, "runs are written sequentially");
        content.extend_from_slice(bytes);
        Ok(())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<(), String> {
        buffer.copy_from_slice(&self.lock().unwrap()[offset as usize..][..buffer.len()]);
        Ok(())
    }
}

fn record(key: LookupKey, content: u64, expires: u64) -> PackedRecord {
    let (id, expires) = (MessageId::default(), TimerTime(expires));
    PackedRecord::new(key, &LookupRecord::Key { id, content, expires })
}

#[test]
fn the_newest_record_is_found_while_runs_merge_and_expire() {
    const KEYS: u32 = 6000;
    let mut random = fastrand::Rng::with_seed(1);
    let (mut levels, mut memory, mut model) =
        (Levels::default(), Memory::default(), BTreeMap::new());
    for now in 0..200 {
        let keys = (0..random.u32(1..150)).map(|_| LookupKey::of(&random.u32(..KEYS)));
        let block: BTreeMap<_, _> = keys.map(|key| (key, record(key, now, now + 70))).collect();
        levels.drop_expired(TimerTime(now));
        levels.add(block.values().copied().collect(), &mut memory).unwrap();
        levels.merge(200, TimerTime(now), &mut memory).unwrap();
        model.extend(block);

        let some_keys = (0..100).map(|_| LookupKey::of(&random.u32(..KEYS)));
        let mut answers: Vec<RecordAnswer> = some_keys.map(|key| (key, None)).collect();
        levels.find(&mut answers).unwrap();
        let is_live = |record: &PackedRecord| record.expires() > TimerTime(now);
        for (key, found) in answers {
            assert_eq!(found.filter(is_live), model.get(&key).copied().filter(is_live));
        }
        assert!(memory.files().len() <= 20, "{} files at {now}", memory.files().len());
    }
    levels.drop_expired(TimerTime(270));
    assert!(memory.files().is_empty());
}

#[test]
fn keys_with_one_prefix_are_found_on_all_their_pages() {
    let keys: Vec<_> = (0..2000_u128).map(|number| LookupKey(number.to_be_bytes())).collect();
    let block: Vec<_> = keys.iter().map(|key| record(*key, 0, 9)).collect();
    let mut index = RecordIndex::default();
    index.add(block.clone(), TimerTime(0), &mut Memory::default()).unwrap();
    let found = index.find(keys.into_iter().step_by(7).collect()).unwrap();
    assert!(found.iter().map(|(_, record)| record.unwrap()).eq(block.into_iter().step_by(7)));
}

#[test]
fn a_lasting_record_keeps_no_expired_run_alive() {
    let (mut index, mut memory) = (RecordIndex::default(), Memory::default());
    let [lasting, expiring] = [1, 2].map(|number| LookupKey::of(&number));
    let block = vec![record(lasting, 0, TimerTime::MAX.0), record(expiring, 0, 5)];
    index.add(block.clone(), TimerTime(0), &mut memory).unwrap();
    index.drop_expired(TimerTime(5));
    let found = index.find(vec![lasting, expiring]).unwrap();
    assert_eq!(found, [(lasting, Some(block[0])), (expiring, None)]);
}

#[test]
fn a_damaged_page_is_an_error_and_not_an_absent_key() {
    let (mut index, mut memory, key) =
        (RecordIndex::default(), Memory::default(), LookupKey::of(&1));
    index.add(vec![record(key, 0, 9)], TimerTime(0), &mut memory).unwrap();
    memory.files()[0].lock().unwrap()[10] ^= 1;
    assert!(index.find(vec![key]).unwrap_err().contains("damaged"));
}
