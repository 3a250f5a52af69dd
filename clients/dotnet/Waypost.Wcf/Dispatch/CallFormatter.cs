using System.ServiceModel.Channels;
using System.ServiceModel.Dispatcher;

namespace Waypost.Wcf.Dispatch;

/// <summary>Sets a call aside at once if its arguments cannot be read, since no retry would change that.</summary>
internal sealed class CallFormatter(IDispatchMessageFormatter inner, string operation) : IDispatchMessageFormatter
{
    public void DeserializeRequest(Message message, object[] parameters)
    {
        try
        {
            inner.DeserializeRequest(message, parameters);
        }
        catch (Exception error) when (error is not OutOfMemoryException)
        {
            Call.Current?.Fail(new Library.PoisonException($"the arguments of {operation} cannot be read: {error.Message}", error));
            throw;
        }
    }

    public Message SerializeReply(MessageVersion messageVersion, object[] parameters, object result) => inner.SerializeReply(messageVersion, parameters, result);
}
