using System.ServiceModel;
using System.ServiceModel.Channels;
using System.ServiceModel.Dispatcher;

namespace Waypost.Wcf.Dispatch;

/// <summary>The first inspector and the first error handler of a dispatcher. It only watches, so the program's own run as before.</summary>
internal sealed class CallWatcher : IDispatchMessageInspector, IErrorHandler
{
    public object? AfterReceiveRequest(ref Message request, IClientChannel channel, InstanceContext instanceContext)
    {
        var call = request.Properties.TryGetValue(Call.Property, out var property) ? (Call)property : Call.Current;
        OperationContext.Current.Extensions.Add(call ?? throw new InvalidOperationException("the message was replaced by one without its properties"));
        return null;
    }

    public void BeforeSendReply(ref Message reply, object correlationState)
    {
    }

    /// <summary>.NET Framework calls this before the call completes, also when the transaction's commit has failed.</summary>
    public void ProvideFault(Exception error, MessageVersion version, ref Message fault) => Call.Current?.Fail(error);

    public bool HandleError(Exception error)
    {
        Call.Current?.Fail(error);
        return false;
    }
}
