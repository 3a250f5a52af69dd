using System.Reflection;
using System.Runtime.Serialization;
using System.Text.Encodings.Web;
using System.Text.Json;
using System.Text.Json.Serialization;
using System.Text.Json.Serialization.Metadata;

namespace Waypost.ServiceModel;

/// <summary>JSON as the arguments of calls are written.</summary>
internal static class CallJson
{
    public static readonly JsonSerializerOptions Options = new()
    {
        IncludeFields = true,
        PropertyNameCaseInsensitive = true,
        Encoder = JavaScriptEncoder.UnsafeRelaxedJsonEscaping,
        Converters = { new JsonStringEnumConverter(), new TimeConverter() },
        TypeInfoResolver = new DefaultJsonTypeInfoResolver { Modifiers = { UseDataMembers } },
    };

    /// <summary>Without the byte-order mark of a saved file.</summary>
    public static ReadOnlyMemory<byte> Text(byte[] body) => body.AsMemory(body.AsSpan().StartsWith("\uFEFF"u8) ? 3 : 0);

    /// <summary>A <c>[DataContract]</c> has the members that it had under WCF, private ones included.</summary>
    private static void UseDataMembers(JsonTypeInfo type)
    {
        if (type.Kind != JsonTypeInfoKind.Object || !type.Type.IsDefined(typeof(DataContractAttribute)))
        {
            return;
        }

        const BindingFlags Own = BindingFlags.Instance | BindingFlags.Public | BindingFlags.NonPublic | BindingFlags.DeclaredOnly;
        type.Properties.Clear();
#if NET
        type.CreateObject = () => System.Runtime.CompilerServices.RuntimeHelpers.GetUninitializedObject(type.Type);
#else
        type.CreateObject = () => FormatterServices.GetUninitializedObject(type.Type);
#endif
        for (var owner = type.Type; owner is not null; owner = owner.BaseType)
        {
            foreach (var member in owner.GetMembers(Own))
            {
                if (member.GetCustomAttribute<DataMemberAttribute>() is { } data)
                {
                    var property = PropertyOf(member, type, data.Name ?? member.Name);
                    property.IsRequired = data.IsRequired;
                    type.Properties.Add(property);
                }
            }
        }
    }

    private static JsonPropertyInfo PropertyOf(MemberInfo member, JsonTypeInfo owner, string name)
    {
        var (field, accessors) = (member as FieldInfo, member as PropertyInfo);
        var property = owner.CreateJsonPropertyInfo(field?.FieldType ?? accessors!.PropertyType, name);
        property.Get = field is null ? accessors!.GetValue : field.GetValue;
        property.Set = field is null ? accessors!.SetValue : field.SetValue;
        return property;
    }

    /// <summary>RFC 3339 needs an offset, so a time that does not say its kind counts as local.</summary>
    private sealed class TimeConverter : JsonConverter<DateTime>
    {
        public override DateTime Read(ref Utf8JsonReader reader, Type typeToConvert, JsonSerializerOptions options) =>
            reader.GetDateTime() is var time && time.Ticks == 0 ? default : time.ToLocalTime();

        public override void Write(Utf8JsonWriter writer, DateTime value, JsonSerializerOptions options) =>
            writer.WriteStringValue(value.Ticks == 0 ? DateTime.SpecifyKind(value, DateTimeKind.Utc) : value.ToUniversalTime());
    }
}
