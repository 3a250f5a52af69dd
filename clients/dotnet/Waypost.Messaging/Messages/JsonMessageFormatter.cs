using System.Text.Json;
using Waypost.ServiceModel;

namespace Waypost.Messaging;

/// <summary>Writes any object as JSON, and reads one type. The message never chooses the type.</summary>
/// <param name="targetType">By default <see cref="JsonElement"/>.</param>
/// <param name="options">By default those of calls to queued services.</param>
public sealed class JsonMessageFormatter(Type? targetType = null, JsonSerializerOptions? options = null) : IMessageFormatter
{
    internal const string MediaType = "application/json";

    private readonly JsonSerializerOptions _options = options ?? CallJson.Options;

    public bool CanRead(Message message)
    {
        try
        {
            return Read(message) is not null;
        }
        catch (InvalidOperationException)
        {
            return false;
        }
    }

    public object Read(Message message)
    {
        try
        {
            return JsonSerializer.Deserialize(CallJson.Text(message.BodyBytes).Span, targetType ?? typeof(JsonElement), _options)!;
        }
        catch (JsonException cause)
        {
            throw new InvalidOperationException($"the body is not JSON of the target type: {cause.Message}", cause);
        }
    }

    public void Write(Message message, object obj)
    {
        message.BodyStream = new MemoryStream(JsonSerializer.SerializeToUtf8Bytes(obj, obj.GetType(), _options));
        (message.ContentType, message.BodyType) = (MediaType, 0);
    }

    public object Clone() => MemberwiseClone();
}
