using System.Reflection;
using System.ServiceModel;
using System.ServiceModel.Channels;
using System.ServiceModel.Dispatcher;

namespace Waypost.Wcf.Dispatch;

/// <summary>
/// Finds the dispatcher that WCF has built for a listener. A transport must hook into it to learn how an operation
/// ended. WCF's official way is a behaviour, which every program would have to add, and would lose calls without.
/// </summary>
internal sealed class DispatcherFinder
{
    /// <summary>Mono keeps the host in this field while it builds a listener, for its own HTTP transport.</summary>
    private readonly ServiceHostBase? _monoHost =
        (ServiceHostBase?)typeof(ServiceHostBase).GetField("CurrentServiceHostHack", BindingFlags.Static | BindingFlags.NonPublic)?.GetValue(null);

    private ChannelDispatcher? _subscriber;

    /// <summary>On .NET Framework, a dispatcher's constructor subscribes to its listener's Faulted event.</summary>
    public void NoteSubscriber(EventHandler handler) => _subscriber ??= handler.Target as ChannelDispatcher;

    public ChannelDispatcher Find(IChannelListener listener) =>
        _subscriber
        ?? _monoHost?.ChannelDispatchers.OfType<ChannelDispatcher>().FirstOrDefault(dispatcher => dispatcher.Listener == listener)
        ?? throw new InvalidOperationException(
            $"{listener.Uri} must be opened by a ServiceHost, with no other channel above the transport; otherwise its calls could not be settled");
}
