using System.ServiceModel;
using System.ServiceModel.Channels;
using System.ServiceModel.Description;
using System.ServiceModel.MsmqIntegration;
using Format = Waypost.ServiceModel.MsmqMessageSerializationFormat;

namespace Waypost.Wcf.Formats;

/// <summary>
/// The messages of System.Messaging programs. As under <c>msmqIntegrationBinding</c>, the WCF message is
/// empty, and the body travels in its <see cref="MsmqIntegrationMessageProperty"/>.
/// </summary>
internal sealed class PlainFormat(Format format) : IMessageFormat
{
    private readonly Format _format = format is Format.Xml or Format.ByteArray or Format.Stream
        ? format
        : throw new InvalidOperationException($"serializationFormat=\"{format}\" cannot be honoured; use Xml, ByteArray or Stream");

    public MessageVersion Version => MessageVersion.None;

    public void Write(Message message, EndpointAddress to, QueuedMessage queued)
    {
        var property = IntegrationProperty.In(message) ?? throw new InvalidOperationException(
            "the message has no MsmqIntegrationMessageProperty; an operation on this binding takes one MsmqMessage<T>"
            + (Dispatch.WcfRuntime.IsMono ? ", whose content Mono's WCF drops, so under Mono send a Message with that property" : ""));
        IntegrationProperty.Write(property, queued);
        switch (_format, property.Body)
        {
            case (Format.Xml, { } body):
                queued.Body = body;
                break;
            case (Format.ByteArray, byte[] bytes):
                queued.BodyBytes = bytes;
                break;
            case (Format.Stream, Stream stream):
                queued.BodyStream = stream;
                break;
            default:
                throw new InvalidOperationException($"serializationFormat=\"{_format}\" cannot send {property.Body?.GetType().Name ?? "null"} as a body");
        }
    }

    /// <summary>The body's type chooses the operation, unless the service has a selector of its own.</summary>
    public Message Read(QueuedMessage queued, IReadOnlyList<OperationDescription> operations)
    {
        var operation = operations.FirstOrDefault(one => _format != Format.Xml || FormatterOf(one).CanRead(queued))
            ?? throw new Library.PoisonException("the body is not the XML of a type that an operation takes");
        var message = Message.CreateMessage(Version, operation.Messages[0].Action);
        message.Properties[MsmqIntegrationMessageProperty.Name] = IntegrationProperty.Read(queued, ReadBody(queued, operation));
        return message;
    }

    private static Messaging.XmlMessageFormatter FormatterOf(OperationDescription operation)
    {
        var bodyType = MsmqMessageFormatter.ParameterOf(operation)?.GetGenericArguments()[0] ?? typeof(object);
        return new([.. operation.KnownTypes.Where(bodyType.IsAssignableFrom), bodyType]);
    }

    private object ReadBody(QueuedMessage queued, OperationDescription operation)
    {
        try
        {
            return _format switch
            {
                Format.ByteArray => queued.BodyBytes,
                Format.Stream => queued.BodyStream,
                _ => FormatterOf(operation).Read(queued),
            };
        }
        catch (InvalidOperationException error)
        {
            throw new Library.PoisonException($"the body cannot be read: {error.GetBaseException().Message}", error);
        }
    }
}
