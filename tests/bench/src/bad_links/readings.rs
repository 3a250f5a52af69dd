//! JSON readings, as a plant's sensors would send them.

use bytes::Bytes;

/// Sixteen pumps report in turn, once a second. Each has three values that vary at random.
pub fn readings() -> impl Iterator<Item = Bytes> {
    let mut random = fastrand::Rng::with_seed(1);
    (0u32..).map(move |number| {
        let (pump, time) = (number % 16, number / 16);
        let (hour, minute, second) = (time / 3600 % 24, time / 60 % 60, time % 60);
        let temperature = 60.0 + f64::from(random.u8(..50)) / 10.0;
        let pressure = 4.0 + f64::from(random.u8(..40)) / 100.0;
        let speed = random.u16(1440..1460);
        Bytes::from(format!(
            "{{\"site\":\"north-harbour-plant\",\"device\":\"cooling-pump-{pump:02}\",\
             \"time\":\"2026-03-14T{hour:02}:{minute:02}:{second:02}Z\",\"sequence\":{number},\
             \"temperature_celsius\":{temperature:.1},\"pressure_bar\":{pressure:.2},\
             \"speed_rpm\":{speed},\"state\":\"running\",\"alarms\":[],\"firmware\":\"4.12.7\",\
             \"quality\":\"good\"}}"
        ))
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_reading_is_json_of_about_235_bytes() {
        let reading = super::readings().nth(10_000).unwrap();
        assert!(serde_json::from_slice::<serde_json::Value>(&reading).unwrap().is_object());
        assert!((230..=240).contains(&reading.len()), "{}", reading.len());
    }
}
