//! Addresses, by the rules of MSMQ, `System.Messaging` and WCF.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use waypost_api::{Address, Destination, ErrorCode};

/// `host queue;subqueue`
fn read(text: &str) -> String {
    let address: Address = text.parse().unwrap_or_else(|error| panic!("{error}"));
    format!("{} {}", address.host, address.queue)
}

#[track_caller]
fn assert_refused(text: &str, cause: &str) {
    let error = text.parse::<Address>().unwrap_err();
    assert_eq!(error.code, ErrorCode::BadAddress);
    assert!(error.message.contains(cause), "{text}: {error}");
}

fn spellings(host: &str, queue: &str) -> [String; 8] {
    [
        format!("net.msmq://{host}/private/{queue}"),
        format!("net.msmq://{host}/private$/{queue}"),
        format!(r"{host}\private$\{queue}"),
        format!(r"DIRECT=OS:{host}\private$\{queue}"),
        format!(r"FormatName:DIRECT=TCP:{host}\private$\{queue}"),
        format!(r"msmq.formatname:DIRECT=OS:{host}\private$\{queue}"),
        format!("DIRECT=HTTP://{host}/msmq/private$/{queue}"),
        format!("FormatName:DIRECT=HTTPS://{host}/msmq/private$/{queue}"),
    ]
}

#[test]
fn a_dot_a_bare_name_and_localhost_mean_this_machine() {
    for text in ["tills", r".\private$\tills", "net.msmq://localhost/private/tills"] {
        assert_eq!(read(text), "localhost tills");
    }
}

#[test]
fn system_queues_and_journals_have_paths_of_their_own() {
    for (text, queue) in [
        (r".\DeadLetter$", "system$;deadletter"),
        (r".\XactDeadLetter$", "system$;deadxact"),
        (r".\Journal$", "system$;journal"),
        (r"DIRECT=OS:.\SYSTEM$;JOURNAL", "system$;journal"),
        ("net.msmq://localhost/system$;Journal", "system$;journal"),
        (r".\private$\tills\Journal$", "tills;journal"),
        (r"DIRECT=OS:.\private$\tills;JOURNAL", "tills;journal"),
    ] {
        assert_eq!(read(text), format!("localhost {queue}"));
    }
    assert_refused("net.msmq://depot/system$;other", "unknown system queue");
}

#[test]
fn a_uri_is_decoded_once_before_it_is_split_and_a_path_name_never() {
    assert_eq!(read("net.msmq://depot/private/tills%3Bretry"), "depot tills;retry");
    assert_eq!(read("net.msmq://depot/private/till%2541"), "depot till%41");
    assert_eq!(read("net.msmq://depot/private/K%C3%96LN%201"), "depot köln 1");
    assert_eq!(read(r"depot\private$\till%41"), "depot till%41");
    assert_refused("net.msmq://depot/private/%FF", "UTF-8");
}

#[test]
fn a_host_may_be_an_ip_address_and_may_have_a_port() {
    assert_eq!(read("net.msmq://[2001:DB8:0::7]:9000/private/a"), "[2001:db8::7]:9000 a");
    assert_eq!(read(r"DIRECT=TCP:2001:db8::7\private$\a"), "[2001:db8::7] a");
    let port = |text: &str| text.parse::<Address>().unwrap().host.port();
    assert_eq!(port("net.msmq://depot:9000/private/a"), Some(9000));
    assert_eq!(port("net.msmq://depot:1801/private/a"), None);
    assert_refused("net.msmq://depot:0/private/a", "bad port");
    assert_refused("net.msmq://de pot/private/a", "not a machine name");
}

#[test]
fn names_have_a_length_limit_in_characters_and_forbidden_characters() {
    let (queue, subqueue) = ("é".repeat(124), "é".repeat(32));
    assert_eq!(read(&format!("{queue};{subqueue}")), format!("localhost {queue};{subqueue}"));
    assert_refused(&format!("{queue}e"), "too long");
    assert_refused(&format!("a;{subqueue}e"), "too long");
    for letter in ['\\', '+', ',', '"', '\r', '\n'] {
        assert_refused(&format!("net.msmq://depot/private/a{letter}b"), "forbidden character");
    }
    assert_refused("a;b;c", "nested");
    assert_refused("a;", "empty");
    assert_refused("", "no queue name");
}

#[test]
fn what_needs_a_directory_or_multicast_is_refused_with_the_cause() {
    let guid = "0a0a0a0a-1b1b-2c2c-3d3d-4e4e4e4e4e4e";
    for text in ["net.msmq://depot/tills", r"depot\tills", r"DIRECT=OS:depot\tills"] {
        assert_refused(text, "public queue");
    }
    for kind in ["PUBLIC", "PRIVATE", "MACHINE", "DL"] {
        assert_refused(&format!("{kind}={guid}"), "GUID");
    }
    assert_refused("MULTICAST=233.252.0.1:9000", "waypost group");
    assert_refused("Label:tills", "label");
    assert_refused("net.tcp://depot/private/tills", "another scheme");
}

#[test]
fn commas_join_full_addresses_only() {
    let list = r"FormatName:DIRECT=OS:a\private$\q, DIRECT=OS:b\private$\q".parse();
    let expected =
        ["net.msmq://a/private/q", "net.msmq://b/private/q"].map(|text| text.parse().unwrap());
    assert_eq!(list, Ok(Destination::List(expected.into())));
    assert!("net.msmq://a/private/q,r".parse::<Destination>().is_err());
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_spelling_names_the_same_queue_in_any_case_and_with_stray_spaces(
        host in "[a-z][a-z0-9_]{0,9}(\\.[a-z]{1,5})?",
        queue in "[a-zé0-9][a-zé0-9./_$-]{0,20}(;[a-z]{1,8})?",
    ) {
        for text in spellings(&host, &queue) {
            for typed in [text.to_uppercase(), format!("\u{feff} {text}\r\n"), text] {
                prop_assert_eq!(read(&typed), format!("{host} {queue}"));
            }
        }
    }

    /// Addresses cross the wire and the disk as text, so this is what keeps a message on course.
    #[test]
    fn what_is_accepted_reads_back_the_same_and_a_refusal_is_one_line(
        host in "[a-c.:1\\[\\]]{0,5}|\\[::1\\]|hq",
        queue in "(system\\$|private|%3B|%20|%25|%0A|[ab;/%?# \\\\\u{a0}\u{feff}İΣ]|\\PC){0,6}",
    ) {
        for text in spellings(&host, &queue).into_iter().chain([queue]) {
            match text.parse::<Address>() {
                Ok(address) => prop_assert_eq!(address.to_string().parse(), Ok(address)),
                Err(error) => prop_assert!(!error.message.contains(char::is_control), "{}", error),
            }
        }
    }
}
