using System.ServiceModel;
using System.ServiceModel.Channels;
using System.ServiceModel.Description;

namespace Waypost.Wcf.Formats;

/// <summary>The body is the envelope as WCF's encoder writes it. The label names the operation, for people who look at the queue.</summary>
internal sealed class SoapFormat(MessageEncoder encoder) : IMessageFormat
{
    private const int LongestLabel = 60;

    public MessageVersion Version => encoder.MessageVersion;

    public void Write(Message message, EndpointAddress to, QueuedMessage queued)
    {
        // On .NET Framework the transport addresses a message. Mono's proxy has done it.
        if (!Dispatch.WcfRuntime.IsMono)
        {
            to.ApplyTo(message);
        }

        var operation = message.Headers.Action?.Split('/').Last();
        using var body = new MemoryStream();
        encoder.WriteMessage(message, body);
        (queued.BodyBytes, queued.ContentType) = (body.ToArray(), encoder.ContentType);
        if (operation?.Length <= LongestLabel)
        {
            queued.Label = operation;
        }
    }

    public Message Read(QueuedMessage queued, IReadOnlyList<OperationDescription> operations)
    {
        if (queued.ContentType is { } type && type != encoder.ContentType)
        {
            throw new Library.PoisonException($"the message is {type}, and no WCF call; this endpoint reads {encoder.ContentType}");
        }

        try
        {
            // The whole body is within maxReceivedMessageSize, so the headers need no limit of their own.
            var message = encoder.ReadMessage(new MemoryStream(queued.BodyBytes, writable: false), int.MaxValue);

            // These two are parsed on first use, which must not fail later, as if the service had.
            _ = (message.Headers.Action, message.Headers.To);
            return message;
        }
        catch (Exception error) when (error is not OutOfMemoryException)
        {
            throw new Library.PoisonException($"the body is no WCF call in {encoder.ContentType}: {error.GetBaseException().Message}", error);
        }
    }
}
