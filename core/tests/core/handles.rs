use gabion_core::driver::io::{Fault, FileId, HANDLE_COUNT, Handles, OpenFile};

const HANDLE: FileId = FileId(3);

fn open(handles: &mut Handles, handle: FileId) -> OpenFile {
    let file = OpenFile { identity: 100 + u64::from(handle.0), ..OpenFile::default() };
    handles.begin_open(handle).unwrap();
    handles.end_change(handle, Some(file));
    file
}

#[test]
fn a_handle_that_is_closed_or_unknown_has_no_file() {
    let mut handles = Handles::default();
    let unknown = FileId(HANDLE_COUNT as u32);
    for (handle, fault) in [(HANDLE, Fault::NotOpen), (unknown, Fault::BadHandle)] {
        assert_eq!(handles.file(handle), Err(fault));
        assert_eq!(handles.begin_close(handle), Err(fault));
    }
    assert_eq!(handles.begin_open(unknown), Err(Fault::BadHandle));
}

#[test]
fn a_handle_is_reserved_while_its_file_is_being_opened() {
    let mut handles = Handles::default();
    handles.begin_open(HANDLE).unwrap();
    assert_eq!(handles.file(HANDLE), Err(Fault::NotOpen));
    assert_eq!(handles.begin_open(HANDLE), Err(Fault::BadHandle));
    assert_eq!(handles.begin_close(HANDLE), Err(Fault::BadHandle));
    assert!(!handles.are_closed());
    handles.end_change(HANDLE, None);
    assert!(handles.are_closed());
}

#[test]
fn a_handle_closes_only_after_its_last_command() {
    let mut handles = Handles::default();
    let file = open(&mut handles, HANDLE);
    assert_eq!(handles.file(HANDLE), Ok(file));
    handles.hold(HANDLE);
    handles.hold(HANDLE);
    handles.release(HANDLE);
    assert_eq!(handles.begin_close(HANDLE), Err(Fault::BadHandle));
    handles.release(HANDLE);
    assert_eq!(handles.begin_close(HANDLE), Ok(file));
}

#[test]
fn the_idle_handles_of_a_client_that_has_left_close_first() {
    let mut handles = Handles::default();
    let busy = open(&mut handles, FileId(0));
    let idle = open(&mut handles, HANDLE);
    handles.hold(FileId(0));
    assert_eq!(handles.begin_any_close(), Some((HANDLE, idle)));
    assert_eq!(handles.begin_any_close(), None);
    handles.release(FileId(0));
    assert_eq!(handles.begin_any_close(), Some((FileId(0), busy)));
}
