using System.ServiceModel;
using Waypost.Messaging;

namespace Waypost.Wcf.Channels;

internal static class NodeErrors
{
    /// <summary>The kind of exception that a WCF program expects, with the library's as its cause.</summary>
    public static Exception ForWcf(MessageQueueException error, Uri address)
    {
        var text = $"{address}: {error.Message}";
        return error.MessageQueueErrorCode switch
        {
            MessageQueueErrorCode.TransactionUsage => new InvalidOperationException(text, error),
            MessageQueueErrorCode.QueueNotFound => new EndpointNotFoundException(text, error),
            MessageQueueErrorCode.AccessDenied => new AddressAccessDeniedException(text, error),
            _ => new CommunicationException(text, error),
        };
    }
}
