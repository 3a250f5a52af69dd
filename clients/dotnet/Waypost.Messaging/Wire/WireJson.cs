using System.Globalization;
using System.Text.Encodings.Web;
using System.Text.Json;
using System.Text.Json.Serialization;
using System.Text.RegularExpressions;

namespace Waypost.Messaging.Wire;

/// <summary>JSON as the node's HTTP API writes it.</summary>
internal static class WireJson
{
    public static readonly JsonSerializerOptions Options = new()
    {
        PropertyNamingPolicy = JsonNamingPolicy.SnakeCaseLower,
        DefaultIgnoreCondition = JsonIgnoreCondition.WhenWritingNull,
        Encoder = JavaScriptEncoder.UnsafeRelaxedJsonEscaping,
        Converters = { new PeriodConverter() },
        DefaultBufferSize = 64 << 10,
    };

    /// <summary>The longest period that a node takes.</summary>
    private static readonly TimeSpan Longest = TimeSpan.FromDays(100 * 365);

    public static T Read<T>(byte[] json) => JsonSerializer.Deserialize<T>(json, Options) ?? throw new JsonException();

    /// <summary>In pieces, because a whole batch would land on the heap for large objects.</summary>
    public static async Task<T> ReadAsync<T>(Stream json) =>
        await JsonSerializer.DeserializeAsync<T>(json, Options).ConfigureAwait(false) ?? throw new JsonException();

    public static string Period(TimeSpan length) =>
        FormattableString.Invariant($"{(long)Math.Ceiling(Math.Min(length.TotalMilliseconds, Longest.TotalMilliseconds))}ms");

    /// <summary>Reads <c>1h 30m 5s 250ms</c>.</summary>
    private sealed class PeriodConverter : JsonConverter<TimeSpan>
    {
        private static readonly Regex Part = new(@"(\d+)(ms|s|m|h)");

        public override TimeSpan Read(ref Utf8JsonReader reader, Type typeToConvert, JsonSerializerOptions options) =>
            TimeSpan.FromTicks(Part.Matches(reader.GetString() ?? "").Cast<Match>().Sum(part =>
                long.Parse(part.Groups[1].Value, CultureInfo.InvariantCulture) * part.Groups[2].Value switch
                {
                    "h" => TimeSpan.TicksPerHour,
                    "m" => TimeSpan.TicksPerMinute,
                    "s" => TimeSpan.TicksPerSecond,
                    _ => TimeSpan.TicksPerMillisecond,
                }));

        public override void Write(Utf8JsonWriter writer, TimeSpan value, JsonSerializerOptions options) =>
            writer.WriteStringValue(Period(value));
    }
}

/// <summary>Reads a JSON string as its UTF-8 bytes, without a string in between.</summary>
internal sealed class Utf8Converter : JsonConverter<byte[]>
{
    public override byte[] Read(ref Utf8JsonReader reader, Type typeToConvert, JsonSerializerOptions options)
    {
        var bytes = new byte[reader.ValueSpan.Length];
        Array.Resize(ref bytes, reader.CopyString(bytes));
        return bytes;
    }

    public override void Write(Utf8JsonWriter writer, byte[] value, JsonSerializerOptions options) =>
        writer.WriteStringValue(value);
}
